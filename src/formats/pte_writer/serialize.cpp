#include <array>
#include <cstring>
#include <map>
#include <numeric>

#include "base/overloaded.h"
#include "formats/pte/tensors.h"
#include "formats/pte_writer/plan.h"
#include "formats/pte_writer/stages.h"

namespace redpoll::pte_writer {
namespace {

constexpr int64_t kSegmentAlignment = 128;
constexpr size_t kHeaderPosition = 8;  // after the root's offset and the identifier

struct ExtendedHeader {
  std::array<char, 4> magic = {'e', 'h', '0', '0'};
  uint32_t length = sizeof(ExtendedHeader);
  int64_t program_size = 0;
  int64_t segment_base = 0;
  int64_t segment_bytes = 0;
};

// The stored tensors of one kind. Equal literals share their bytes; state never does, so that it can be
// replaced.
class Segment {
 public:
  uint32_t add(const Buffer& buffer) {
    const auto index = static_cast<uint32_t>(offsets_.size());
    if (buffer.literal != nullptr) {
      const auto [twin, is_new] = literals_.emplace(as_text(buffer.literal->bytes()), index);
      if (!is_new) return twin->second;
    }
    offsets_.push_back(size_);
    buffers_.push_back(&buffer);
    size_ += round_up(buffer.bytes(), kAlignment);
    return index;
  }

  int64_t size() const { return size_; }

  Offset<stored::SubsegmentOffsets> describe(FlatBufferBuilder& builder, uint32_t index) const {
    return stored::CreateSubsegmentOffsetsDirect(builder, index, &offsets_);
  }

  void write(PteFile& file, size_t start, const Model& model) const {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      const Buffer& buffer = *buffers_[i];
      const size_t offset = start + offsets_[i + 1];
      const Tensor& tensor = buffer.state >= 0 ? model.state[buffer.state].value : *buffer.literal;
      convert_elements(tensor.bytes().data(), tensor.dtype(), file.bytes.data() + offset, buffer.dtype,
                       tensor.size());
      if (buffer.state >= 0)
        file.weights.push_back({static_cast<size_t>(buffer.state), buffer.dtype, offset});
    }
  }

 private:
  std::vector<uint64_t> offsets_ = {0};  // index 0 stands for "not stored"
  std::vector<const Buffer*> buffers_;
  std::map<std::string_view, uint32_t> literals_;
  int64_t size_ = 0;
};

class Serializer {
 public:
  Serializer(const Method& method, const Model& model)
      : method_(method), model_(model), data_indices_(method.buffers.size()) {}

  PteFile run() && {
    std::vector<Offset<stored::ExecutionPlan>> plans = {forward()};
    if (!method_.parameters.empty()) add_training_methods(plans);
    const int64_t second_start = round_up(constants_.size(), kSegmentAlignment);
    const std::vector<Offset<stored::DataSegment>> segments = {
        stored::CreateDataSegment(builder_, 0, constants_.size()),
        stored::CreateDataSegment(builder_, second_start, initial_values_.size())};
    const auto constants = constants_.describe(builder_, 0);
    const std::vector<Offset<stored::SubsegmentOffsets>> initial_values = {
        initial_values_.describe(builder_, 1)};
    const std::vector<Offset<stored::Buffer>> no_buffers;
    const std::vector<Offset<stored::BackendDelegateInlineData>> no_delegates;
    builder_.Finish(stored::CreateProgramDirect(builder_, 0, &plans, &no_buffers, &no_delegates, &segments,
                                                constants, &initial_values),
                    stored::ProgramIdentifier());

    ExtendedHeader header;
    header.program_size = int64_t{builder_.GetSize()} + header.length;
    header.segment_base = round_up(header.program_size, kSegmentAlignment);
    header.segment_bytes = second_start + initial_values_.size();
    PteFile file{with_header(header), {}};
    constants_.write(file, header.segment_base, model_);
    initial_values_.write(file, header.segment_base + second_start, model_);
    return file;
  }

 private:
  // The header is spliced into the finished flatbuffer, where only the root's offset reaches across it.
  Bytes with_header(const ExtendedHeader& header) const {
    Bytes bytes(header.segment_base + header.segment_bytes);
    const uint8_t* flat = builder_.GetBufferPointer();
    const uint32_t root = flatbuffers::ReadScalar<uint32_t>(flat) + header.length;
    std::memcpy(bytes.data(), flat, kHeaderPosition);
    std::memcpy(bytes.data(), &root, sizeof root);
    std::memcpy(&bytes[kHeaderPosition], &header, sizeof header);
    std::memcpy(&bytes[kHeaderPosition + sizeof header], flat + kHeaderPosition,
                builder_.GetSize() - kHeaderPosition);
    return bytes;
  }

  Offset<stored::ExecutionPlan> forward() {
    const std::vector<int32_t> inputs = tensors(method_.inputs);
    for (const Call& call : method_.calls) {
      std::vector<int32_t> slots;
      slots.reserve(call.arguments.size() + call.results.size() + 1);
      for (const Argument& argument : call.arguments) slots.push_back(value(argument));
      const std::vector<int32_t> results = tensors(call.results);
      slots.insert(slots.end(), results.begin(), results.end());
      if (results.size() > 1) {
        slots.push_back(plan_.add(stored::CreateTensorListDirect(builder_, &results)));
      } else {
        slots.push_back(results.empty() ? slots[0] : results[0]);
      }
      plan_.call(call.kernel, slots);
    }
    std::vector<int32_t> outputs;
    for (const Views* views : {&method_.outputs, &method_.gradients, &method_.parameters}) {
      for (const View& view : *views) outputs.push_back(tensor(view));
    }
    return plan_.finish("forward", inputs, outputs, method_.outputs.size(), {0, method_.arena_bytes});
  }

  void add_training_methods(std::vector<Offset<stored::ExecutionPlan>>& plans) {
    const auto position = [&](const std::string& name, int64_t index) {
      Plan plan(builder_);
      plans.push_back(plan.finish(name, {}, {plan.integer(index)}, 1, {0}));
    };
    position("__et_training_gradients_index_forward", std::ssize(method_.outputs));
    position("__et_training_parameters_index_forward",
             std::ssize(method_.outputs) + std::ssize(method_.gradients));
    Plan plan(builder_);
    std::vector<int32_t> names;
    names.reserve(method_.parameters.size());
    for (const View& parameter : method_.parameters)
      names.push_back(plan.string(model_.state[method_.buffers[parameter.buffer].state].name));
    plans.push_back(plan.finish("__et_training_fqn_forward", {}, names, names.size(), {0}));
  }

  int32_t value(const Argument& argument) {
    return std::visit(Overloaded{[&](None) { return plan_.add(stored::CreateNull(builder_)); },
                                 [&](bool flag) { return plan_.add(stored::CreateBool(builder_, flag)); },
                                 [&](int64_t number) { return plan_.integer(number); },
                                 [&](const std::string& content) { return plan_.string(content); },
                                 [&](Integers items) {
                                   for (int64_t& item : items) item = plan_.integer(item);
                                   return plan_.add(stored::CreateIntListDirect(builder_, &items));
                                 },
                                 [&](const Flags& items) {
                                   return plan_.add(stored::CreateBoolListDirect(builder_, &items));
                                 },
                                 [&](const View& view) { return tensor(view); },
                                 [&](const Views& views) {
                                   const std::vector<int32_t> items = tensors(views);
                                   return plan_.add(stored::CreateTensorListDirect(builder_, &items));
                                 }},
                      argument);
  }

  std::vector<int32_t> tensors(const Views& views) {
    std::vector<int32_t> slots;
    for (const View& view : views) slots.push_back(tensor(view));
    return slots;
  }

  // Another shape of a buffer is another value at the same place. That of state comes after the state's own,
  // which alone has the name and the initial value.
  int32_t tensor(const View& view) {
    if (view.buffer < 0) return add_tensor(view, 0, {}, {});
    RP_CHECK(view.is_row_major());
    const auto known = tensors_.find({view.buffer, view.shape});
    if (known != tensors_.end()) return known->second;
    const Buffer& buffer = method_.buffers[view.buffer];
    const bool is_state_itself = buffer.state >= 0 && view.shape == buffer.shape;
    if (buffer.state >= 0 && !is_state_itself) tensor(view.reshaped(buffer.shape));

    uint32_t& data = data_indices_[view.buffer];
    if (buffer.is_stored() && data == 0) data = (buffer.changes ? initial_values_ : constants_).add(buffer);
    Offset<stored::AllocationDetails> place;
    if (buffer.is_in_arena()) {
      const auto offset = static_cast<uint64_t>(buffer.offset);
      place = stored::CreateAllocationDetails(builder_, 1, static_cast<uint32_t>(offset),
                                              static_cast<uint32_t>(offset >> 32U));
    }
    Offset<stored::ExtraTensorInfo> name;
    if (is_state_itself)
      name = stored::CreateExtraTensorInfoDirect(builder_, 0, model_.state[buffer.state].name.c_str());
    const int32_t slot = add_tensor(view, is_state_itself || !buffer.changes ? data : 0, place, name);
    tensors_.emplace(std::pair(view.buffer, view.shape), slot);
    return slot;
  }

  int32_t add_tensor(const View& view, uint32_t data, Offset<stored::AllocationDetails> place,
                     Offset<stored::ExtraTensorInfo> name) {
    const std::vector<int32_t> sizes(view.shape.begin(), view.shape.end());
    std::vector<uint8_t> order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    return plan_.add(stored::CreateTensorDirect(
        builder_, static_cast<stored::ScalarType>(pte::code_of(view.dtype)), 0, &sizes, &order, false, data,
        place, stored::Layout::Strided, stored::ShapeDynamism::Static, name));
  }

  const Method& method_;
  const Model& model_;
  FlatBufferBuilder builder_;
  Plan plan_{builder_};
  Segment constants_;
  Segment initial_values_;
  std::vector<uint32_t> data_indices_;  // by buffer, in its segment
  std::map<std::pair<int32_t, Shape>, int32_t> tensors_;
};

}  // namespace

PteFile serialize(const Method& method, const Model& model) { return Serializer(method, model).run(); }

}  // namespace redpoll::pte_writer

// Methods as the bytes of a .pte file.
#include <array>
#include <map>
#include <numeric>

#include "base/overloaded.h"
#include "device/formats/pte/tensors.h"
#include "device/formats/pte/training.h"
#include "host/interop/pte_writer/file_layout.h"
#include "host/interop/pte_writer/plan.h"
#include "host/interop/pte_writer/stages.h"

namespace redpoll::pte_writer {
namespace {

struct ExtendedHeader {
  std::array<char, 4> magic = {'e', 'h', '0', '0'};
  uint32_t length = sizeof(ExtendedHeader);
  int64_t program_size = 0;
  int64_t segment_base = 0;
  int64_t segment_bytes = 0;
};

// The stored tensors of one kind: constants, or initial values. What is added must outlive it.
class Segment {
 public:
  // Gives the tensor's `data_buffer_idx`.
  uint32_t add(const Buffer& buffer, const Tensor& content) {
    offsets_.push_back(size_);
    entries_.emplace_back(&buffer, &content);
    size_ += round_up(buffer.bytes(), kAlignment);
    return static_cast<uint32_t>(entries_.size());
  }

  // Equal contents share their bytes.
  uint32_t add_once(const Buffer& buffer, const Tensor& content) {
    const auto [entry, is_new] = shared_.try_emplace(as_text(content.bytes()));
    if (is_new) entry->second = add(buffer, content);
    return entry->second;
  }

  int64_t size() const { return size_; }

  Offset<stored::SubsegmentOffsets> describe(FlatBufferBuilder& builder, uint32_t index) const {
    return stored::CreateSubsegmentOffsetsDirect(builder, index, &offsets_);
  }

  void write(PteFile& file, size_t start) const {
    for (size_t i = 0; i < entries_.size(); ++i) {
      const auto [buffer, content] = entries_[i];
      const size_t offset = start + offsets_[i + 1];
      convert_elements(content->bytes().data(), content->dtype(), file.bytes.data() + offset, buffer->dtype,
                       content->size());
      if (buffer->state >= 0)
        file.weights.push_back(
            {.state = static_cast<size_t>(buffer->state), .dtype = buffer->dtype, .offset = offset});
    }
  }

 private:
  std::vector<uint64_t> offsets_ = {0};  // index 0 stands for "not stored"
  std::vector<std::pair<const Buffer*, const Tensor*>> entries_;
  std::map<std::string_view, uint32_t> shared_;
  int64_t size_ = 0;
};

struct Tables {
  FlatBufferBuilder builder;
  Segment constants;
  Segment initial_values;
  std::vector<Offset<stored::ExecutionPlan>> plans;
};

// Adds one method to the tables.
class Serializer {
 public:
  /// State that is shared cannot be replaced in the file, so only literals are unless `share_state`.
  Serializer(Tables& tables, const NamedMethod& named, bool share_state)
      : tables_(tables),
        builder_(tables.builder),
        method_(named.method),
        model_(*named.model),
        share_state_(share_state),
        data_indices_(method_.buffers.size()) {}

  void run(const std::string& name) && {
    tables_.plans.push_back(main_plan(name));
    if (!method_.parameters.empty()) add_training_methods(name);
  }

 private:
  Offset<stored::ExecutionPlan> main_plan(const std::string& name) {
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
    return plan_.finish(name, inputs, outputs, method_.outputs.size(), {0, method_.arena_bytes});
  }

  void add_training_methods(const std::string& trained) {
    const auto position = [&](std::string_view prefix, int64_t index) {
      Plan plan(builder_);
      tables_.plans.push_back(plan.finish(text(prefix, trained), {}, {plan.integer(index)}, 1, {0}));
    };
    position(pte::kFirstGradient, std::ssize(method_.outputs));
    position(pte::kFirstParameter, std::ssize(method_.outputs) + std::ssize(method_.gradients));
    Plan plan(builder_);
    std::vector<int32_t> names;
    names.reserve(method_.parameters.size());
    for (const View& parameter : method_.parameters)
      names.push_back(plan.string(model_.state[method_.buffers[parameter.buffer].state].name));
    tables_.plans.push_back(plan.finish(text(pte::kParameterNames, trained), {}, names, names.size(), {0}));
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

  // Each shape in which a buffer is viewed is a value of its own, at the same address. For state, the value
  // in the state's own shape is written first, and it alone has the name and the initial value.
  int32_t tensor(const View& view) {
    if (view.buffer < 0) return add_tensor(view, 0, {}, {});
    RP_CHECK(view.is_row_major());
    const auto known = tensors_.find({view.buffer, view.shape});
    if (known != tensors_.end()) return known->second;
    const Buffer& buffer = method_.buffers[view.buffer];
    const bool is_state_itself = buffer.state >= 0 && view.shape == buffer.shape;
    if (buffer.state >= 0 && !is_state_itself) tensor(view.reshaped(buffer.shape));

    uint32_t& data = data_indices_[view.buffer];
    if (buffer.is_stored() && data == 0) data = store(buffer);
    Offset<stored::AllocationDetails> allocation;
    if (buffer.is_in_arena()) {
      const auto offset = static_cast<uint64_t>(buffer.offset);
      allocation = stored::CreateAllocationDetails(builder_, 1, static_cast<uint32_t>(offset),
                                                   static_cast<uint32_t>(offset >> 32U));
    }
    Offset<stored::ExtraTensorInfo> name;
    if (is_state_itself)
      name = stored::CreateExtraTensorInfoDirect(builder_, 0, model_.state[buffer.state].name.c_str());
    const int32_t slot = add_tensor(view, is_state_itself || !buffer.changes ? data : 0, allocation, name);
    tensors_.emplace(std::pair(view.buffer, view.shape), slot);
    return slot;
  }

  uint32_t store(const Buffer& buffer) {
    const Tensor& content = buffer.state >= 0 ? model_.state[buffer.state].value : *buffer.literal;
    if (buffer.changes) return tables_.initial_values.add(buffer, content);
    const bool may_share = buffer.state < 0 || (share_state_ && content.dtype() == buffer.dtype);
    return may_share ? tables_.constants.add_once(buffer, content) : tables_.constants.add(buffer, content);
  }

  int32_t add_tensor(const View& view, uint32_t data, Offset<stored::AllocationDetails> allocation,
                     Offset<stored::ExtraTensorInfo> name) {
    const std::vector<int32_t> sizes(view.shape.begin(), view.shape.end());
    std::vector<uint8_t> order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    return plan_.add(stored::CreateTensorDirect(
        builder_, static_cast<stored::ScalarType>(pte::code_of(view.dtype)), 0, &sizes, &order, false, data,
        allocation, stored::Layout::Strided, stored::ShapeDynamism::Static, name));
  }

  Tables& tables_;
  FlatBufferBuilder& builder_;
  const Method& method_;
  const Model& model_;
  bool share_state_;
  Plan plan_{builder_};
  std::vector<uint32_t> data_indices_;  // by buffer, in its segment
  std::map<std::pair<int32_t, Shape>, int32_t> tensors_;
};

}  // namespace

PteFile serialize(const std::vector<NamedMethod>& methods) {
  Tables tables;
  for (const NamedMethod& one : methods) Serializer(tables, one, methods.size() > 1).run(one.name);
  auto& [builder, constants, initial_values, plans] = tables;

  const int64_t second_start = round_up(constants.size(), kSegmentAlignment);
  const std::vector<Offset<stored::DataSegment>> segments = {
      stored::CreateDataSegment(builder, 0, constants.size()),
      stored::CreateDataSegment(builder, second_start, initial_values.size())};
  const auto constant_offsets = constants.describe(builder, 0);
  const std::vector<Offset<stored::SubsegmentOffsets>> initial_offsets = {
      initial_values.describe(builder, 1)};
  const std::vector<Offset<stored::Buffer>> no_buffers;
  const std::vector<Offset<stored::BackendDelegateInlineData>> no_delegates;
  builder.Finish(stored::CreateProgramDirect(builder, 0, &plans, &no_buffers, &no_delegates, &segments,
                                             constant_offsets, &initial_offsets),
                 stored::ProgramIdentifier());

  ExtendedHeader header;
  header.program_size = int64_t{builder.GetSize()} + header.length;
  header.segment_base = round_up(header.program_size, kSegmentAlignment);
  header.segment_bytes = second_start + initial_values.size();
  PteFile file{.bytes =
                   start_file(builder, header, sizeof header, header.segment_base + header.segment_bytes)};
  constants.write(file, header.segment_base);
  initial_values.write(file, header.segment_base + second_start);
  return file;
}

}  // namespace redpoll::pte_writer

// Hand-made .pte files, for the cases that the exporter gives rarely or never.
#pragma once

#include <numeric>

#include "base/bytes.h"
#include "pte_generated.h"

namespace redpoll::pte {

/// Builds a method named "forward". Every value's function returns its slot.
class PteWriter {
 public:
  stored::ProgramT program;
  stored::ExecutionPlanT* plan = add_method("forward");

  stored::ExecutionPlanT* add_method(const std::string& name) {
    auto& method = program.execution_plan.emplace_back(std::make_unique<stored::ExecutionPlanT>());
    method->name = name;
    method->non_const_buffer_sizes = {0, 1024};
    method->chains.push_back(std::make_unique<stored::ChainT>());
    return method.get();
  }

  template <class Value>
  int32_t value(Value content, stored::ExecutionPlanT* method = nullptr) {
    auto& values = (method != nullptr ? method : plan)->values;
    values.emplace_back(std::make_unique<stored::EValueT>())->val.Set(std::move(content));
    return static_cast<int32_t>(values.size() - 1);
  }

  int32_t integer(int64_t number) { return value(stored::IntT{.int_val = number}); }

  int32_t unplanned(const std::vector<int32_t>& sizes) {
    stored::TensorT content;
    content.scalar_type = stored::ScalarType::Float32;
    content.sizes = sizes;
    content.dim_order.resize(sizes.size());
    std::iota(content.dim_order.begin(), content.dim_order.end(), uint8_t{0});
    return value(std::move(content));
  }

  int32_t planned(const std::vector<int32_t>& sizes, uint32_t offset) {
    const int32_t slot = unplanned(sizes);
    tensor(slot).allocation_info = std::make_unique<stored::AllocationDetailsT>(
        stored::AllocationDetailsT{.memory_id = 1, .memory_offset_low = offset});
    return slot;
  }

  /// Gives a tensor stored bytes: a constant's, or the initial value of a planned one.
  int32_t with_data(int32_t slot, const std::vector<float>& elements) {
    if (program.mutable_data_segments.empty()) {
      program.segments.push_back(std::make_unique<stored::DataSegmentT>());
      program.constant_segment =
          std::make_unique<stored::SubsegmentOffsetsT>(stored::SubsegmentOffsetsT{.offsets = {0}});
      program.mutable_data_segments.push_back(
          std::make_unique<stored::SubsegmentOffsetsT>(*program.constant_segment));
    }
    auto& offsets =
        (tensor(slot).allocation_info ? program.mutable_data_segments[0] : program.constant_segment)->offsets;
    tensor(slot).data_buffer_idx = offsets.size();
    offsets.push_back(segment_.size());
    std::ranges::copy(std::as_bytes(std::span(elements)), std::back_inserter(segment_));
    program.segments[0]->size = segment_.size();
    return slot;
  }

  stored::TensorT& tensor(int32_t slot) const { return *plan->values[slot]->val.AsTensor(); }

  template <class Call>
  void instruction(Call content) {
    auto& instructions = plan->chains[0]->instructions;
    instructions.emplace_back(std::make_unique<stored::InstructionT>())->instr_args.Set(std::move(content));
  }

  void call(const std::string& name, const std::string& overload, const std::vector<int32_t>& slots) {
    instruction(stored::KernelCallT{.op_index = static_cast<int32_t>(plan->operators.size()), .args = slots});
    plan->operators.push_back(
        std::make_unique<stored::OperatorT>(stored::OperatorT{.name = name, .overload = overload}));
  }

  /// Adds the constant methods that mark "forward" as training one parameter.
  void train(const std::string& name, int64_t first_gradient, int64_t first_parameter) {
    const auto give = [&](const std::string& method_name, auto content) {
      stored::ExecutionPlanT* method = add_method("__et_training_" + method_name + "_forward");
      method->outputs = {value(std::move(content), method)};
    };
    give("gradients_index", stored::IntT{.int_val = first_gradient});
    give("parameters_index", stored::IntT{.int_val = first_parameter});
    give("fqn", stored::StringT{.string_val = name});
  }

  /// With an extended header if there is a segment.
  Bytes bytes(uint32_t header_length = 32) const {
    flatbuffers::FlatBufferBuilder builder;
    stored::FinishProgramBuffer(builder, stored::CreateProgram(builder, &program));
    const ByteView flat = std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));
    Bytes file(flat.begin(), flat.end());
    if (segment_.empty()) return file;

    const uint64_t size = file.size() + 32;
    const std::array<uint64_t, 4> header = {uint64_t{header_length} << 32U | 0x30306865U /* eh00 */, size,
                                            size, header_length < 32 ? 0 : segment_.size()};
    const ByteView spliced = std::as_bytes(std::span(header));
    file.insert(file.begin() + 8, spliced.begin(), spliced.end());
    flatbuffers::WriteScalar(file.data(), flatbuffers::ReadScalar<uint32_t>(file.data()) + 32);
    file.insert(file.end(), segment_.begin(), segment_.end());
    return file;
  }

 private:
  Bytes segment_;
};

}  // namespace redpoll::pte

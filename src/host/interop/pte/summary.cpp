#include "host/interop/pte/summary.h"

#include "device/formats/pte/calls.h"
#include "device/formats/pte/training.h"

namespace redpoll::pte {
namespace {

// Methods may share lists and text, so each use is paid for.
constexpr uint64_t kMaxSummaryGrowth = 64;
constexpr size_t kMostMethods = 1000;  // since each is looked up by name
constexpr int64_t kMostElementsShown = 16;

Result<std::string> describe_tensor(const stored::Tensor& tensor) {
  if (length_of(tensor.sizes()) > kMaxRank)
    return invalid("a tensor has more than ", kMaxRank, " dimensions");
  const std::vector<int32_t> sizes = numbers_of(tensor.sizes());
  const Result<DType> dtype = dtype_from_code(static_cast<int64_t>(tensor.scalar_type()));
  const stored::ShapeDynamism dynamism = tensor.shape_dynamism();
  return text(dtype.ok() ? text(*dtype) : EnumNameScalarType(tensor.scalar_type()),
              Shape(sizes.begin(), sizes.end()), dynamism == stored::ShapeDynamism::Bounded ? " at most" : "",
              dynamism == stored::ShapeDynamism::Unbounded ? " or any size" : "");
}

class Summarizer {
 public:
  explicit Summarizer(const Container& file)
      : file_(&file), allowance_(kMaxSummaryGrowth * file.program_size()) {}

  Result<ConstantMethods> constants() {
    ConstantMethods all;
    for (const stored::ExecutionPlan* plan : tables_of(file_->program().execution_plan())) {
      if (!is_constant_method(*plan) || describes_training(view_of(plan->name()))) continue;
      std::string name = RP_TRY(keep(view_of(plan->name())));
      std::vector<std::string> values;
      for (const int32_t slot : numbers_of(plan->outputs())) {
        values.push_back(RP_TRY(keep(RP_TRY(describe_constant(*plan, slot).within("method ", quote(name))))));
      }
      all[std::move(name)] = join(values);
    }
    return all;
  }

  Result<MethodSummary> method(std::string_view name) {
    const Signature signature = RP_TRY(signature_of(*file_, name));
    const stored::ExecutionPlan& plan = *signature.plan;
    MethodSummary summary{.name = RP_TRY(keep(name)), .trains = signature.trains};
    for (const int32_t slot : numbers_of(plan.inputs()))
      summary.inputs.push_back(RP_TRY(describe(plan, slot)));
    for (const int32_t slot : signature.user_outputs) summary.outputs.push_back(RP_TRY(describe(plan, slot)));
    for (const TrainedParameter& parameter : signature.parameters) {
      std::string key = RP_TRY(keep(parameter.name));
      summary.parameters.try_emplace(std::move(key), RP_TRY(describe(plan, parameter.value)));
    }
    RP_TRY(allowance_.spend(length_of(plan.non_const_buffer_sizes()) * sizeof(int64_t)));
    summary.arenas = numbers_of(plan.non_const_buffer_sizes());
    if (!summary.arenas.empty()) summary.arenas.erase(summary.arenas.begin());  // arenas count from 1
    RP_TRY(add_external(plan, summary));
    RP_TRY(add_operators(plan, summary));
    for (const stored::BackendDelegate* delegate : tables_of(plan.delegates())) {
      const int64_t bytes = RP_TRY(size_of_blob(delegate->processed()));
      summary.delegates.push_back({RP_TRY(keep(view_of(delegate->id()))), bytes});
    }
    return summary;
  }

 private:
  Result<std::string> keep(std::string_view words) {
    RP_TRY(allowance_.spend(sizeof(std::string) + words.size()));
    return std::string(words);
  }

  Result<std::string> describe(const stored::ExecutionPlan& plan, int64_t slot) {
    return keep(RP_TRY(describe_value(*RP_TRY(value_at(plan, slot)))));
  }

  // A small tensor comes with its elements.
  Result<std::string> describe_constant(const stored::ExecutionPlan& plan, int32_t slot) {
    std::string words = RP_TRY(describe(plan, slot));
    const Result<TensorInfo> info = tensor_at(plan, slot);
    if (!info.ok() || info->is_external || info->data_index == 0 ||
        element_count(info->shape) > kMostElementsShown) {
      return words;
    }
    const Tensor tensor = RP_TRY(load_tensor(*file_, *info));
    const Tensor wide(tensor.view(), is_floating(tensor.dtype()) ? DType::kFloat64 : DType::kInt64);
    for (int64_t i = 0; i < wide.size(); ++i) {
      words += is_floating(wide.dtype()) ? text(" ", wide.as<double>()[i]) : text(" ", wide.as<int64_t>()[i]);
    }
    return words;
  }

  Status add_external(const stored::ExecutionPlan& plan, MethodSummary& summary) {
    for (uint32_t slot = 0; slot < length_of(plan.values()); ++slot) {
      const stored::Tensor* tensor = RP_TRY(value_at(plan, slot))->val_as_Tensor();
      const stored::ExtraTensorInfo* extra = tensor == nullptr ? nullptr : tensor->extra_tensor_info();
      if (extra == nullptr || extra->location() == stored::TensorLocation::InFile) continue;
      std::string name = RP_TRY(keep(view_of(extra->fully_qualified_name())));
      summary.external.try_emplace(std::move(name), RP_TRY(describe(plan, slot)));
    }
    return {};
  }

  Status add_operators(const stored::ExecutionPlan& plan, MethodSummary& summary) {
    std::map<int32_t, int64_t> calls;
    for (const stored::Instruction* instruction : instructions_of(plan)) {
      if (const stored::KernelCall* call = instruction->instr_args_as_KernelCall()) ++calls[call->op_index()];
    }
    for (const auto& [index, count] : calls) {
      const stored::Operator* kernel = RP_TRY(table_at(plan.operators(), index, "operator"));
      const std::string_view overload = view_of(kernel->overload());
      const std::string name =
          RP_TRY(keep(text(view_of(kernel->name()), overload.empty() ? "" : ".", overload)));
      summary.operators[name] += count;
    }
    return {};
  }

  Result<int64_t> size_of_blob(const stored::BackendDelegateDataReference* blob) const {
    if (blob == nullptr) return invalid("damaged: a delegate has no data");
    const stored::Program& program = file_->program();
    if (blob->location() == stored::DelegateLocation::Segment) {
      return static_cast<int64_t>(RP_TRY(table_at(program.segments(), blob->index(), "segment"))->size());
    }
    const auto* entry = RP_TRY(table_at(program.backend_delegate_data(), blob->index(), "delegate's data"));
    return static_cast<int64_t>(length_of(entry->data()));
  }

  const Container* file_;
  Allowance allowance_;
};

}  // namespace

Result<std::string> describe_value(const stored::EValue& value) {
  if (const auto* tensor = value.val_as_Tensor()) return describe_tensor(*tensor);
  if (const auto* number = value.val_as_Int()) return text(number->int_val());
  if (const auto* number = value.val_as_Double()) return text(number->double_val());
  if (const auto* flag = value.val_as_Bool()) return flag->bool_val() ? "True" : "False";
  if (const auto* words = value.val_as_String()) return text(view_of(words->string_val()));
  return value.val_as_Null() != nullptr ? "None" : EnumNameKernelTypes(value.val_type());
}

bool is_constant_method(const stored::ExecutionPlan& plan) {
  return length_of(plan.inputs()) == 0 && instructions_of(plan).empty();
}

Result<ConstantMethods> constant_methods(const Container& file) { return Summarizer(file).constants(); }

Result<Summary> summarize(ByteView bytes) {
  const Container file = RP_TRY(Container::open(bytes));
  Summarizer summarizer(file);
  Summary summary{.constants = RP_TRY(summarizer.constants())};
  for (const stored::ExecutionPlan* plan : tables_of(file.program().execution_plan())) {
    if (is_constant_method(*plan)) continue;
    if (summary.methods.size() == kMostMethods)
      return invalid("there are more than ", kMostMethods, " methods");
    const std::string_view name = view_of(plan->name());
    summary.methods.push_back(RP_TRY(summarizer.method(name).within("method ", quote(name))));
  }
  return summary;
}

}  // namespace redpoll::pte

#include "device/formats/pte/constant_methods.h"

#include "device/formats/pte/calls.h"
#include "device/formats/pte/training.h"

namespace redpoll::pte {
namespace {

// Methods may share lists and text, so each use is paid for.
constexpr uint64_t kMaxConstantsGrowth = 64;
constexpr int64_t kMaxElementsShown = 16;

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

// A small tensor comes with its elements.
Result<std::string> describe_constant(const Container& file, const stored::ExecutionPlan& plan,
                                      int32_t slot) {
  std::string description = RP_TRY(describe_value(*RP_TRY(value_at(plan, slot))));
  const Result<TensorInfo> info = tensor_at(plan, slot);
  const bool has_elements = info.ok() && !info->is_external && info->data_index != 0;
  if (!has_elements || element_count(info->shape) > kMaxElementsShown) return description;
  const Tensor tensor = RP_TRY(load_tensor(file, *info));
  const Tensor wide(tensor.view(), is_floating(tensor.dtype()) ? DType::kFloat64 : DType::kInt64);
  for (int64_t i = 0; i < wide.size(); ++i)
    description +=
        is_floating(wide.dtype()) ? text(" ", wide.as<double>()[i]) : text(" ", wide.as<int64_t>()[i]);
  return description;
}

}  // namespace

Result<std::string> describe_value(const stored::EValue& value) {
  if (const auto* tensor = value.val_as_Tensor()) return describe_tensor(*tensor);
  if (const auto* number = value.val_as_Int()) return text(number->int_val());
  if (const auto* number = value.val_as_Double()) return text(number->double_val());
  if (const auto* flag = value.val_as_Bool()) return flag->bool_val() ? "True" : "False";
  if (const auto* string = value.val_as_String()) return text(view_of(string->string_val()));
  return value.val_as_Null() != nullptr ? "None" : EnumNameKernelTypes(value.val_type());
}

bool is_constant_method(const stored::ExecutionPlan& plan) {
  return length_of(plan.inputs()) == 0 && instructions_of(plan).empty();
}

Result<std::map<std::string, std::string>> constant_methods(const Container& file) {
  Allowance allowance(kMaxConstantsGrowth * file.program_size());
  std::map<std::string, std::string> all;
  for (const stored::ExecutionPlan* plan : tables_of(file.program().execution_plan())) {
    const std::string_view name = view_of(plan->name());
    if (!is_constant_method(*plan) || describes_training(name)) continue;
    RP_TRY(allowance.spend(sizeof(std::string) + name.size()));
    std::vector<std::string> values;
    for (const int32_t slot : numbers_of(plan->outputs())) {
      values.push_back(RP_TRY(describe_constant(file, *plan, slot).within("method ", quote(name))));
      RP_TRY(allowance.spend(sizeof(std::string) + values.back().size()));
    }
    all[std::string(name)] = join(values);
  }
  return all;
}

}  // namespace redpoll::pte

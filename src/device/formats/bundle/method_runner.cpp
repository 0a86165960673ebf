#include "device/formats/bundle/method_runner.h"

#include <algorithm>

#include "device/formats/pte/tensors.h"
#include "device/formats/pte/training.h"

namespace redpoll::bundle {
namespace {

Result<Port> port_at(const pte::stored::ExecutionPlan& plan, int32_t slot) {
  const pte::stored::EValue* value = RP_TRY(pte::value_at(plan, slot));
  if (const auto* number = value->val_as_Int()) return Port{.fixed = number->int_val()};
  if (const auto* flag = value->val_as_Bool()) return Port{.fixed = flag->bool_val()};
  if (const auto* number = value->val_as_Double()) return Port{.fixed = number->double_val()};
  if (value->val_as_Tensor() == nullptr)
    return unsupported("it is of kind ", EnumNameKernelTypes(value->val_type()),
                       ", which no bundle can hold");
  pte::TensorInfo tensor = RP_TRY(pte::tensor_at(plan, slot));
  return Port{.dtype = tensor.dtype,
              .shape = std::move(tensor.shape),
              .is_bounded = tensor.is_bounded,
              .dim_order = std::move(tensor.dim_order)};
}

Error port_mismatch(const Port& port, const std::string& given) {
  const std::string wanted =
      port.fixed ? describe(*port.fixed) : text(port.dtype, port.shape, port.is_bounded ? " at most" : "");
  return invalid("it should be ", wanted, ", but is ", given);
}

Status check_value(const Port& port, const BundleValue& value) {
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor != nullptr && !port.fixed) return check_tensor(port, tensor->dtype(), tensor->shape());
  return port.fixed == value ? Status() : port_mismatch(port, describe(value));
}

}  // namespace

Result<Ports> ports_of(ByteView program, std::string_view method) {
  const pte::Container file = RP_TRY(pte::Container::open(program));
  const pte::stored::ExecutionPlan& plan = *RP_TRY(pte::signature_of(file, method)).plan;
  Ports ports;
  for (const int32_t slot : numbers_of(plan.inputs()))
    ports.inputs.push_back(RP_TRY(port_at(plan, slot).within("input ", ports.inputs.size())));
  for (const int32_t slot : numbers_of(plan.outputs())) {
    Port port = RP_TRY(port_at(plan, slot).within("output ", ports.outputs.size()));
    if (port.fixed)
      return unsupported("output ", ports.outputs.size(),
                         " is a plain number, and only tensors are verified");
    ports.outputs.push_back(std::move(port));
  }
  return ports;
}

Status check_tensor(const Port& port, DType dtype, const Shape& shape) {
  const auto fits = [&](int64_t size, int64_t most) { return port.is_bounded ? size <= most : size == most; };
  if (dtype == port.dtype && std::ranges::equal(shape, port.shape, fits)) return {};
  return port_mismatch(port, text(dtype, shape));
}

Status check_inputs(std::span<const Port> ports, std::span<const BundleValue> inputs) {
  if (inputs.size() != ports.size())
    return invalid("the case has ", inputs.size(), " inputs, but the method takes ", ports.size());
  for (size_t i = 0; i < ports.size(); ++i) RP_TRY(check_value(ports[i], inputs[i]).within("input ", i));
  return {};
}

Result<MethodRunner> MethodRunner::create(ByteView program, const std::string& method,
                                          const ExternalTensors& external, uint64_t seed) {
  Model model = RP_TRY(read_whole_method(program, method, external));
  Ports ports = RP_TRY(ports_of(program, method).within("method ", quote(method)));
  Trainer trainer = RP_TRY(
      Trainer::create(std::make_shared<const Model>(std::move(model))).within("method ", quote(method)));
  trainer.seed(RandomKey(seed));
  return MethodRunner(std::move(ports), std::move(trainer));
}

Result<std::vector<Tensor>> MethodRunner::run(std::span<const BundleValue> inputs) {
  RP_TRY(check_inputs(ports_.inputs, inputs));
  std::vector<TensorView> data;
  for (const BundleValue& input : inputs) {
    if (const auto* tensor = std::get_if<Tensor>(&input)) data.push_back(tensor->view());
  }
  const Tensor nothing;
  if (data.empty()) data.push_back(nothing.view());
  return trainer_.predict(data);
}

}  // namespace redpoll::bundle

#include "device/formats/bundle/method_runner.h"

namespace redpoll::bundle {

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

#include "host/interop/bundle/make_bundle.h"

#include "device/formats/bundle/method_runner.h"

namespace redpoll {
namespace {

using bundle::MethodRunner;
using bundle::Port;

// Values that suit nearly any input: pixels, probabilities, labels, tokens and masks.
std::vector<Tensor> drawn_inputs(std::span<const Port> ports, int64_t index, uint64_t integers_below) {
  Random random(RandomKey().with("bundle").with(static_cast<uint64_t>(index)));
  std::vector<Tensor> tensors;
  for (const Port& port : ports) {
    if (port.fixed) continue;
    Tensor& tensor = tensors.emplace_back(DType::kFloat32, port.shape);
    for (float& value : tensor.as<float>()) {
      value = is_floating(port.dtype) ? static_cast<float>(random.uniform())
                                      : static_cast<float>(random.below(integers_below));
    }
  }
  return tensors;
}

Result<BundleCase> record_case(MethodRunner& runner, const std::vector<Tensor>& tensors) {
  BundleCase one;
  auto tensor = tensors.begin();
  for (const Port& port : runner.ports().inputs) {
    if (port.fixed) {
      one.inputs.push_back(*port.fixed);
    } else if (tensor != tensors.end()) {
      one.inputs.emplace_back(Tensor((tensor++)->view(), port.dtype));
    }
  }
  one.expected = RP_TRY(runner.run(one.inputs));
  return one;
}

Result<BundleCase> record_drawn_case(MethodRunner& runner, int64_t index) {
  Result<BundleCase> one = record_case(runner, drawn_inputs(runner.ports().inputs, index, 2));
  // An index may have no other value than 0.
  return one.ok() ? one : record_case(runner, drawn_inputs(runner.ports().inputs, index, 1));
}

Status check_repeatable(ByteView program, const BundleSuite& suite) {
  MethodRunner again = RP_TRY(MethodRunner::create(program, suite.method, {}, 1));
  for (const BundleCase& one : suite.cases) {
    if (RP_TRY(again.run(one.inputs)) == one.expected) continue;
    return invalid("method ", quote(suite.method), " draws random numbers, as dropout does in training, so ",
                   "no output can be expected of it");
  }
  return {};
}

}  // namespace

Result<BundleSuite> record_suite(ByteView program, const std::string& method, int64_t cases,
                                 const CaseInputs& inputs) {
  const ExternalTensors refuse = [](std::string_view name) -> Result<Tensor> {
    return unsupported(quote(name), " is in a .ptd file, for which a bundle has no place; `redpoll convert` ",
                       "the program to a .redpoll file, and bundle that");
  };
  MethodRunner runner = RP_TRY(MethodRunner::create(program, method, refuse));
  BundleSuite suite{method, {}};
  for (int64_t index = 0; index < cases; ++index) {
    Result<BundleCase> one =
        inputs ? record_case(runner, RP_TRY(inputs(index))) : record_drawn_case(runner, index);
    suite.cases.push_back(RP_TRY(std::move(one).within("method ", quote(method), ", case ", index)));
  }
  RP_TRY(check_repeatable(program, suite));
  return suite;
}

Result<Bytes> write_example_bundle(const Model& model, const PteOptions& options) {
  Bundle content;
  content.program = RP_TRY(write_pte(model, {options.batch_size, true, options.shapes})).bytes;
  content.suites.push_back(RP_TRY(record_suite(content.program, "forward")));
  return write_bundle(content);
}

}  // namespace redpoll

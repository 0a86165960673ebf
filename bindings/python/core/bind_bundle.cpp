// Writing and verifying bundled programs.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/files.h"
#include "bindings.h"
#include "device/formats/bundle/verify_bundle.h"
#include "host/interop/bundle/write_bundle.h"
#include "host/interop/pte/files.h"
#include "host/interop/pte_writer/write_pte.h"
#include "numpy_arrays.h"

namespace redpoll::python {
namespace {

std::vector<Tensor> tensors_in(nb::handle arrays) {
  std::vector<Tensor> tensors;
  for (NamedTensor& entry : to_tensors(nb::cast<nb::dict>(arrays)))
    tensors.push_back(std::move(entry.tensor));
  return tensors;
}

// Each suite is (method, model, trains, cases), and each case is (inputs, expected).
nb::bytes make_bundle(const nb::list& suites) {
  std::vector<PteMethod> methods;
  Bundle bundle;
  for (const nb::handle suite : suites) {
    PteMethod& method = methods.emplace_back(PteMethod{nb::cast<std::string>(suite[0]),
                                                       nb::cast<const SharedModel&>(suite[1]).model.get(),
                                                       {.inference = !nb::cast<bool>(suite[2])}});
    bundle.suites.push_back({method.name, {}});
    for (const nb::handle one : suite[3]) {
      const std::vector<Tensor> inputs = tensors_in(one[0]);
      if (method.options.shapes.empty()) {
        for (const Tensor& input : inputs) method.options.shapes.push_back(input.shape());
      }
      bundle.suites.back().cases.push_back({{inputs.begin(), inputs.end()}, tensors_in(one[1])});
    }
  }
  const Bytes bytes = or_raise(without_gil([&]() -> Result<Bytes> {
    bundle.program = RP_TRY(write_pte_methods(methods));
    return write_bundle(bundle);
  }));
  return to_bytes(bytes);
}

nb::list verify(const nb::bytes& source, bool is_path, double rtol, double atol) {
  const std::string given = to_string(source);
  const std::vector<CaseResult> results = or_raise(without_gil([&]() -> Result<std::vector<CaseResult>> {
    if (!is_path) return verify_bundle(RP_TRY(read_bundle(bytes_of(given))), {rtol, atol});
    return verify_bundle_file(given, {rtol, atol});
  }));
  nb::list described;
  for (const CaseResult& result : results) {
    described.append(
        nb::make_tuple(to_str(result.method), result.index, result.largest_error, to_str(result.mismatch)));
  }
  return described;
}

}  // namespace

void bind_bundle(nb::module_& module) {
  module.def("make_bundle", make_bundle);
  module.def("verify_bundle", verify);
  module.def("write_file", [](const nb::bytes& path, const nb::bytes& content) {
    or_raise(write_file(to_string(path), view_of(content)));
  });
}

}  // namespace redpoll::python

// Making a bundle: an ExecuTorch program with test cases, whose expected outputs are what our engine
// computes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "device/data/dataset.h"
#include "device/formats/bundle/bundle.h"
#include "host/interop/pte_writer/write_pte.h"

namespace redpoll {

constexpr int64_t kExampleCases = 2;

struct BundleOptions {
  std::string model;                  // as for `load_model`; an ExecuTorch program is kept as it is
  uint64_t seed = 0;                  // of a built-in model's weights
  std::string loss;                   // for a model that has none
  std::optional<int64_t> batch_size;  // by default as at export
  bool train = false;                 // the training program, with its gradients
  std::optional<int64_t> cases;  // for each method; by default `kExampleCases`, or up to 10 batches of data
  /// The data that the inputs are taken from; without it they are drawn. The model is null for a program that
  /// is kept as it is.
  std::function<Result<std::shared_ptr<const Dataset>>(const Model* model)> load_data;
};

struct MadeBundle {
  Bundle bundle;
  std::vector<std::string> left_to_app;  // see `steps_left_to_app`
};

Result<MadeBundle> make_bundle(const BundleOptions& options);

/// The tensors that a method takes in the case of this number. Any beyond those are ignored.
using CaseInputs = std::function<Result<std::vector<Tensor>>(int64_t index)>;

/// Without `inputs`, floats are drawn from 0 to 1 and integers are 0 or 1. Refuses a method whose outputs are
/// random.
Result<BundleSuite> record_suite(ByteView program, const std::string& method, int64_t cases = kExampleCases,
                                 const CaseInputs& inputs = {});

/// The .bpte of a program that predicts, with drawn inputs.
Result<Bytes> write_example_bundle(const Model& model, const PteOptions& options);

}  // namespace redpoll

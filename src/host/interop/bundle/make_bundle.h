// Making test cases whose expected outputs are what our own engine computes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "device/formats/bundle/bundle.h"
#include "host/interop/pte_writer/write_pte.h"

namespace redpoll {

constexpr int64_t kExampleCases = 2;

/// The tensors that a method takes in the case of this number. Any beyond those are ignored.
using CaseInputs = std::function<Result<std::vector<Tensor>>(int64_t index)>;

/// Without `inputs`, floats are drawn from 0 to 1 and integers are 0 or 1. Refuses a method whose outputs are
/// random.
Result<BundleSuite> record_suite(ByteView program, const std::string& method, int64_t cases = kExampleCases,
                                 const CaseInputs& inputs = {});

/// The .bpte of a program that predicts, with drawn inputs.
Result<Bytes> write_example_bundle(const Model& model, const PteOptions& options);

}  // namespace redpoll

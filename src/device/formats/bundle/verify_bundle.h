// Running a bundle's cases on our own engine, as a device's self-test.
#pragma once

#include <string>
#include <vector>

#include "device/formats/bundle/bundle.h"
#include "device/formats/pte/pte.h"

namespace redpoll {

/// A float passes if |expected - actual| <= atol + rtol * |actual|, or both are NaN, or the same infinity.
/// Any other type must be equal. The defaults leave room for another engine's rounding.
struct Tolerance {
  double rtol = 1e-3;
  double atol = 1e-5;
};

struct CaseResult {
  std::string method;
  int64_t index = 0;
  /// Absolute, over all outputs. Infinite where a shape or type differs, or only one side is finite.
  double largest_error = 0;
  std::string mismatch;  // describes the first; empty if the case passes

  bool passed() const { return mismatch.empty(); }
};

/// A result for each case. It is an error if there is none, or if a method or a case cannot be run.
Result<std::vector<CaseResult>> verify_bundle(const Bundle& bundle, const Tolerance& tolerance = {},
                                              const ExternalTensors& external = {});

}  // namespace redpoll

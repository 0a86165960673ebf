// ExecuTorch's bundled programs (.bpte): a .pte with test cases for its methods.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "base/tensor.h"

namespace redpoll {

constexpr uint32_t kBundleVersion = 2;

using BundleValue = std::variant<Tensor, int64_t, bool, double>;

struct BundleCase {
  std::vector<BundleValue> inputs;
  /// Every output of the method, so for one that trains the gradients and parameters too.
  std::vector<Tensor> expected;

  bool operator==(const BundleCase&) const = default;
};

/// Its cases run in order, and what one writes to the method's buffers the next one reads.
struct BundleSuite {
  std::string method;
  std::vector<BundleCase> cases;

  bool operator==(const BundleSuite&) const = default;
};

struct Bundle {
  Bytes program;
  std::vector<BundleSuite> suites;

  bool operator==(const Bundle&) const = default;
};

/// As "float32[2, 3]" or "the integer 4".
std::string describe(const Tensor& tensor);
std::string describe(const BundleValue& value);

/// Tensors come out row-major. The program is not looked into.
Result<Bundle> read_bundle(ByteView bytes);

}  // namespace redpoll

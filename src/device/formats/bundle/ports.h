// What a method of a .pte takes and gives, as a test case must match it.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "device/formats/bundle/bundle.h"

namespace redpoll::bundle {

struct Port {
  DType dtype = DType::kFloat32;
  Shape shape;  // the upper bound, if `is_bounded`
  bool is_bounded = false;
  std::vector<uint8_t> dim_order;
  /// For an input that is no tensor: the one value that ExecuTorch accepts.
  std::optional<BundleValue> fixed;
};

struct Ports {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

/// Refuses a method that takes or gives what a bundle cannot hold.
Result<Ports> ports_of(ByteView program, std::string_view method);

Status check_tensor(const Port& port, DType dtype, const Shape& shape);
Status check_inputs(std::span<const Port> ports, std::span<const BundleValue> inputs);

}  // namespace redpoll::bundle

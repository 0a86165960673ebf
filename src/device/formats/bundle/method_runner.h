// Running one method of a .pte on a test case, which must match what the method takes and gives.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "device/formats/bundle/bundle.h"
#include "device/formats/pte/pte.h"
#include "engine/runtime/trainer.h"

namespace redpoll::bundle {

/// One input or output of a method.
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

/// Runs a method as ExecuTorch does: every input and output by position, and buffers that last from one run
/// to the next.
class MethodRunner {
 public:
  /// `seed` is for a method that draws random numbers.
  static Result<MethodRunner> create(ByteView program, const std::string& method,
                                     const ExternalTensors& external = {}, uint64_t seed = 0);

  const Ports& ports() const { return ports_; }
  /// A run that fails changes no buffer.
  Result<std::vector<Tensor>> run(std::span<const BundleValue> inputs);

 private:
  MethodRunner(Ports ports, Trainer trainer) : ports_(std::move(ports)), trainer_(std::move(trainer)) {}

  Ports ports_;
  Trainer trainer_;
};

}  // namespace redpoll::bundle

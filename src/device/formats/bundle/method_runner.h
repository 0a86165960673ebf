// Runs one method of a .pte as ExecuTorch does: every input and output by position, and buffers that last
// from one run to the next.
#pragma once

#include "device/formats/bundle/ports.h"
#include "device/formats/pte/pte.h"
#include "engine/runtime/trainer.h"

namespace redpoll::bundle {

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

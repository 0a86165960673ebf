// What bound calls see while a plan runs.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/random.h"
#include "engine/compile/plan.h"
#include "engine/kernels/context.h"
#include "engine/kernels/elementwise/indexing.h"
#include "engine/runtime/optimizer_state.h"

namespace redpoll::runtime {

enum class Region : uint8_t { kArena, kConstants, kState, kReferences };

/// Calls hold these and not pointers, so that all plans can share an arena that grows.
struct Address {
  Region region = Region::kArena;
  int64_t offset = 0;  // in bytes
};

struct Frame {
  std::array<std::byte*, 4> regions{};
  float* scratch = nullptr;
  kernels::Threads* threads = nullptr;
  const OptimizerState* optimizer = nullptr;
  RandomKey random;
  std::optional<kernels::BadPlace> fault;  // set by a call that fails

  template <class T = float>
  T* at(Address address) const {
    return reinterpret_cast<T*>(regions[static_cast<size_t>(address.region)] + address.offset);
  }
};

/// The addresses of an instruction's operands.
struct Operands {
  std::vector<Address> in;
  std::vector<Address> out;
  compile::Epilogue stages;
};

/// A kernel that is ready for operands of certain shapes and strides, wherever they are.
struct Prepared {
  std::function<void(Frame&, const Operands&, const kernels::Crew&)> body;
  kernels::Scratch scratch;
};

struct BoundCall {
  std::shared_ptr<const Prepared> kernel;
  Operands operands;

  void run(Frame& frame) const {
    kernel->body(frame, operands, {frame.threads, frame.scratch, kernel->scratch});
  }
};

}  // namespace redpoll::runtime

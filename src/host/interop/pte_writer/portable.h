// Each primitive as calls of ExecuTorch's portable kernels.
#pragma once

#include "engine/graph/graph.h"
#include "host/interop/pte_writer/method.h"

namespace redpoll::pte_writer {

/// One node of the graph: where its calls go, its operands and its result.
struct Site {
  Method& method;
  Views in;
  graph::Type type;              // of the first output
  bool read_transposed = false;  // whether a reader swaps the output's last axis with another
};

/// The outputs of any primitive but an input, a state, and those that `decompose` takes away.
Views call_kernels(const graph::Primitive& primitive, const Site& site);

Views emit(const graph::MatMul& product, const Site& s);
Views emit(const graph::Conv& conv, const Site& s);
Views emit(const graph::MaxPool& pool, const Site& s);
Views emit(const graph::MaxUnpool& unpool, const Site& s);

}  // namespace redpoll::pte_writer

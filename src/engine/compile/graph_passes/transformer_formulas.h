// The formulas of transformers that have a kernel of their own. Each function is a Matcher::Replacement.
#pragma once

#include "engine/compile/graph_passes/rewrite.h"

namespace redpoll::compile {

/// `(softmax(query key' * scale + bias) * keep) value`. Keys and values that are repeated for grouped queries
/// are read in place.
graph::Value match_attention(const Matcher& m, const graph::Node& node);
/// `x / sqrt(mean(x * x) + epsilon)`, with or without a weight.
graph::Value match_rms_norm(const Matcher& m, const graph::Node& node);
/// `x * cos + concat(-x[half:], x[:half]) * sin`
graph::Value match_rotary(const Matcher& m, const graph::Node& node);
/// LoRA's `(h B') * c` becomes `(h * c) B'`, which scales far fewer numbers.
graph::Value match_scaled_adapter(const Matcher& m, const graph::Node& node);

}  // namespace redpoll::compile

// The envelope in which a task and its result pass through filters and executors.
#pragma once

#include <string>

#include "base/tensor.h"
#include "base/tree.h"

namespace redpoll::sdk {

constexpr const char* kModel = "model";           // a task, or a result whose weights are the trained ones
constexpr const char* kModelDiff = "model_diff";  // a result whose weights are new minus old
constexpr const char* kMetrics = "metrics";       // an evaluation's result: its data has a `Score`'s fields

/// FLARE's "data exchange object". The tensors of its data stand beside the tree, so that a filter reaches
/// them without text or copies: `weights` is `data["weights"]`, and `buffers` is `data["buffers"]`.
struct Dxo {
  std::string kind;
  NamedTensors weights;  // the trainable parameters
  NamedTensors buffers;  // that training writes, such as running statistics; values, never differences
  Tree data = Tree::Table();
  /// A task's has `model_version`, and perhaps `params` with `learning_rate`, `batch_size` and `num_epochs`.
  /// A trained result's has `dataset_size`, `batch_size`, `num_epochs`, `lr` and `loss`; the server gets the
  /// first and the last.
  Tree meta = Tree::Table();
};

}  // namespace redpoll::sdk

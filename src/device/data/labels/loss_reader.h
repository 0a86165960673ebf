// Finds the loss among a program's operations, and from it what a target means. Use `labels_of`.
#pragma once

#include "device/data/labels/labels.h"

namespace redpoll {

/// `program` holds the loss: it is a loss program of the model, or its training program.
Labels read_loss(const Model& model, const Program& program, size_t target);

/// Probabilities if the model ends that output with a sigmoid or a softmax when it is evaluated.
OutputForm form_by_last_operation(const Model& model, size_t output);

}  // namespace redpoll

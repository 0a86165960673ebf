// Weighing each example's loss by its class.
#pragma once

#include <span>

#include "engine/model/model.h"
#include "host/statistics/estimates.h"

namespace redpoll {

/// From each class's count: all the classes then weigh alike, and an example weighs 1 on average.
std::vector<double> balanced_weights(std::span<const Estimate> counts);

/// Makes the model's loss the mean over a batch of each example's loss times its class's weight. PyTorch
/// divides by the batch's weights instead, which would undo them on a device that has one class. Refuses a
/// loss that is no plain cross-entropy, NLL or binary cross-entropy with logits.
Status weigh_classes(Model& model, std::vector<double> weights);

}  // namespace redpoll

// The tags of a round's numbers, which are the same for a server and a simulation.
#pragma once

#include <optional>

#include "base/tree.h"
#include "host/tensorboard/event_file.h"

namespace redpoll {

/// A round has up to three records, and each begins with one of these tags.
constexpr std::string_view kTrainingTag = "train/updates";
constexpr std::string_view kEvaluationTag = "evaluation/loss";
constexpr std::string_view kDevicesTag = "devices/loss";

std::vector<Scalar> scalars_of_training(int64_t updates, double staleness, std::optional<double> loss);

/// `metrics` has the loss first. Those that are no numbers are left out.
std::vector<Scalar> scalars_of_evaluation(const Tree::Table& metrics);
std::vector<Scalar> scalars_of_devices(const Tree::Table& metrics, int64_t scoring_devices);

}  // namespace redpoll

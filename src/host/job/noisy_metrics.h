// The metrics of a private job's noisy score, each with the interval that its noise leaves.
#pragma once

#include <optional>
#include <string_view>

#include "base/tree.h"
#include "host/job/noisy_score.h"

namespace redpoll {

/// Each metric under its name, its 95% interval under that and "_interval", and the "rounds" that
/// they cover. A metric is null if the noise hides whether any device has scored.
Tree::Table metrics_of(const NoisyScore& score);

/// The worse end of a metric's interval, if it has one among these metrics.
std::optional<double> worse_end_of(const Tree& metrics, std::string_view name);

/// For stores.
Tree tree_of(const NoisyScore& score);
NoisyScore noisy_score_in(const Tree& tree);
Tree tree_of(const ScoreWindow& window);
ScoreWindow score_window_in(const Tree& tree);

}  // namespace redpoll

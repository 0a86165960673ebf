// What `redpoll report` prints: a row for each group of seeds.
#pragma once

#include "host/simulator/output/comparison.h"

namespace redpoll {

/// The runs' final scores; and if there is a target, what it took to reach it.
std::string table_of_runs(std::span<const RunRecord> runs, const std::optional<Target>& target = {});

/// For `--json`: each group's label, folders and scores, and its way to the target.
Tree::List groups_as_json(std::span<const RunRecord> runs, const std::optional<Target>& target);

}  // namespace redpoll

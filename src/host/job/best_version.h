// Which scored version of a job is the best one.
#pragma once

#include <string>
#include <vector>

#include "base/tree.h"
#include "host/job/job.h"

namespace redpoll {

/// What `evaluation.best_metric` may be.
std::vector<std::string> best_metric_names();

// `metrics` and `best` are tables of `metrics_of`.

/// The job's `evaluation.best_metric`. By default that is the balanced accuracy, which a model cannot win by
/// never predicting a rare class, or the loss if these metrics have none.
std::string best_metric_of(const Job& job, const Tree& metrics);

/// Whether a version replaces the best one before it; `best` is null if there is none. A version
/// never does if it lacks the metric or has diverged.
bool is_new_best(const Job& job, const Tree& metrics, const Tree& best);

/// "best_metric", and the best version's value of it as "best_value". Both are null if `best` is.
Tree::Table view_of_best(const Job& job, const Tree& best);

}  // namespace redpoll

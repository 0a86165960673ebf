// Metrics for people to read.
#pragma once

#include "base/tree.h"
#include "cli/output/format.h"

namespace redpoll {

/// A private job's scores on devices with their intervals, from metrics whose names start with `prefix`.
std::string noisy_score_text(const Tree& metrics, std::string_view prefix);

/// Rows for those of `metrics_of` that are there, but for the accuracy and loss on the evaluation data.
void add_further_metrics(PrintedRows& rows, const Tree& metrics);

/// A row for the best round of a run or a served job, if it has any; `round_key` has its number.
void add_best(PrintedRows& rows, const Tree& summary, std::string_view round_key);

/// A row for a job's `spend_of`, if it has any.
void add_privacy(PrintedRows& rows, const Tree& spend);

/// "round", unless a rollback has put the job's versions ahead of its rounds.
const char* version_word(const Tree& summary);

}  // namespace redpoll

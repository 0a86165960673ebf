// Hashes of what a run trained, by which a report tells seeds of one job from runs of other models or data.
#pragma once

#include "host/simulator/setup.h"

namespace redpoll {

constexpr const char* kModelContent = "model";
constexpr const char* kFirstWeightsContent = "first weights";
constexpr const char* kDataContent = "data";
constexpr const char* kEvaluationContent = "evaluation data";

/// A SHA-256 under each of those names. None depends on the seed. `cache` may be null; it spares the runs of
/// a sweep from reading the same bytes again.
Result<Tree::Table> contents_of_run(const Setup& setup, bool is_model_given, DataCache* cache);

/// Without the hashes of data, which would let anyone test a guess at the examples.
Tree::Table public_contents(Tree::Table contents);

}  // namespace redpoll

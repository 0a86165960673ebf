// The arithmetic of a model's data description, made part of its graph.
#pragma once

#include "engine/graph/graph.h"
#include "engine/lower/lower.h"
#include "engine/model/model.h"

namespace redpoll::pte_writer {

/// As `lower::lower`, but the graph fills gaps, scales its inputs and targets, and gives its first output in
/// the target's own units. For inference it also runs the transforms, so its first input may be a larger
/// image.
Result<graph::Graph> lower_with_preprocessing(const Model& model, lower::Request request);

}  // namespace redpoll::pte_writer

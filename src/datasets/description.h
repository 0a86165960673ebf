// What a model remembers of its data, so that every device reads its own in the same way.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "datasets/request.h"

namespace redpoll {

/// The columns of the table that the model was first given; empty if there was none.
std::vector<Feature> features_of(const Model& model);

/// Gives the model the data's classes and columns. Refuses more classes than the model has.
Status remember(Model& model, const LoadedData& data);

/// Gives the model the mean and deviation of its first input in these examples, unless it has some: for each
/// feature or channel. Categories stay 0 and 1.
Status standardize(Model& model, std::span<const std::shared_ptr<const Dataset>> datasets);

/// "age, city (3 categories)"
std::string features_text(std::span<const Feature> features);

}  // namespace redpoll

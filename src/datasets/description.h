// What a model remembers of its data, so that every device reads its own in the same way.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "datasets/request.h"

namespace redpoll {

/// Gives the model the data's classes and columns. Refuses more classes than the model has.
Status remember(Model& model, const LoadedData& data);

/// Gives the model the mean and deviation of its first input in these examples, unless it has some: for each
/// feature or channel. Categories stay 0 and 1.
Status standardize(Model& model, std::span<const std::shared_ptr<const Dataset>> datasets);

/// Gives a model that remembers no columns those of `data.features`, if `data.categories` gives the values of
/// some of them.
void remember_listed_features(Model& model, const DataOptions& options);

/// Gives the model `data.mean` and `data.deviation`, in place of any that it has. Categories stay 0 and 1.
Status take_stated_scale(Model& model, const DataOptions& options);

/// "age, city (3 categories)"
std::string features_text(std::span<const Feature> features);

}  // namespace redpoll

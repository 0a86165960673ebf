// Which inputs of bytes are pixels, and are thus divided by 255 for a model that takes floats.
#pragma once

#include <memory>
#include <vector>

#include "device/data/dataset.h"
#include "engine/model/model.h"

namespace redpoll {

/// For each input, whether its bytes are pixels; empty if no input has bytes. `known` has the answers for
/// the first inputs, as far as a model or a job has them. After those, a column's own flags count.
///
/// The rest follows from the shapes and the values if the model `will_remember` the answer. If not, it
/// follows from the shapes alone, which are the same on every device. What is unclear is refused, unless
/// `model` is null and nothing is trained on it.
Result<std::vector<bool>> find_pixels(const Dataset& dataset, const Model* model,
                                      const std::vector<bool>& known, bool will_remember);

/// The same examples, whose inputs of bytes are pixels as `pixels` says.
std::shared_ptr<const Dataset> with_pixels(std::shared_ptr<const Dataset> dataset,
                                           const std::vector<bool>& pixels);

/// Both of those, for data that does not describe the model: a device's, or examples to predict.
Result<std::shared_ptr<const Dataset>> with_pixels_of(const Model& model,
                                                      std::shared_ptr<const Dataset> dataset);

/// For data that comes a batch at a time: turns the inputs that are pixels into floats from 0 to 1.
Status divide_pixels(const Model& model, Batch& batch);

}  // namespace redpoll

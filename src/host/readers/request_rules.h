// What a request for data implies for the readers of arrays and images.
#pragma once

#include <vector>

#include "host/readers/request.h"

namespace redpoll {

/// False in prediction, and for a model whose loss takes no targets.
inline bool reads_labels(const DataRequest& request) {
  const Model* model = request.model;
  return !request.for_prediction && (model == nullptr || !has_loss(*model) || !target_inputs(*model).empty());
}

/// Whether the values of this data may decide how the model reads all other data.
inline bool may_describe_model(const DataRequest& request) {
  return request.may_choose_order && !request.is_private && !request.for_prediction;
}

/// Which inputs are pixels, as far as the model or else the job says.
inline std::vector<bool> settled_pixels(const DataRequest& request) {
  const bool is_remembered = request.model != nullptr && !request.model->data.pixels.empty();
  return is_remembered ? request.model->data.pixels : stated_pixels(request.options);
}

}  // namespace redpoll

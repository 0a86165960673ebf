// Small data sets and models for the tests of every layer from `data` on.
#pragma once

#include <memory>

#include "base/random.h"
#include "device/data/dataset.h"
#include "engine/model/builtin.h"
#include "support/expect.h"

namespace redpoll {

inline std::shared_ptr<const Dataset> dataset_of(Tensor inputs, Tensor labels, bool pixels = false) {
  Examples examples{.name = "sample"};
  examples.data.push_back({std::move(inputs), pixels});
  examples.targets.push_back({std::move(labels)});
  return must(dataset_in_memory(std::move(examples)));
}

/// Points for `builtin:xor`, labelled by the side of a line that they lie on.
inline std::shared_ptr<const Dataset> points(int64_t count, uint64_t seed = 0) {
  Random random{RandomKey(seed)};
  std::vector<float> coordinates;
  std::vector<int64_t> labels;
  for (int64_t i = 0; i < count; ++i) {
    const auto x = static_cast<float>(random.normal());
    const auto y = static_cast<float>(random.normal());
    coordinates.insert(coordinates.end(), {x, y});
    labels.push_back(x > y ? 1 : 0);
  }
  return dataset_of(Tensor::of({count, 2}, coordinates), Tensor::of({count}, labels));
}

inline Model builtin(std::string_view name) { return must(builtin_model(name, 0)); }

template <class T>
std::vector<T> elements(const Tensor& tensor) {
  return {tensor.as<T>().begin(), tensor.as<T>().end()};
}

}  // namespace redpoll

// What a C++ app would put around the C interface, and some examples for builtin:xor.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "redpoll/redpoll.h"

namespace app {

/// A failure ends the test with its message.
inline void must(redpoll_status status) {
  if (status != REDPOLL_OK) throw std::runtime_error(redpoll_last_error());
}

inline testing::AssertionResult fails(redpoll_status status, redpoll_status expected,
                                      const std::string& part) {
  const std::string message = redpoll_last_error();
  if (status == expected && message.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << status << ": " << message;
}

template <class Handle, void (*kFree)(Handle*)>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(other.handle_) { other.handle_ = nullptr; }
  ~Owned() { reset(); }

  void reset() {
    kFree(handle_);
    handle_ = nullptr;
  }
  Handle** out() {
    reset();
    return &handle_;
  }
  operator Handle*() const { return handle_; }
  redpoll_components list() const { return {&handle_, 1}; }

 private:
  Handle* handle_ = nullptr;
};

using Abort = Owned<redpoll_abort, redpoll_abort_free>;
using Batch = Owned<redpoll_batch, redpoll_batch_free>;
using Bytes = Owned<redpoll_bytes, redpoll_bytes_free>;
using Component = Owned<redpoll_component, redpoll_component_free>;
using Dataset = Owned<redpoll_dataset, redpoll_dataset_free>;
using Model = Owned<redpoll_model, redpoll_model_free>;
using Registry = Owned<redpoll_registry, redpoll_registry_free>;
using Runner = Owned<redpoll_runner, redpoll_runner_free>;
using Tensors = Owned<redpoll_tensors, redpoll_tensors_free>;
using Trainer = Owned<redpoll_trainer, redpoll_trainer_free>;

inline constexpr float kPoints[] = {0, 0, 0, 1, 1, 0, 1, 1};
inline constexpr int64_t kLabels[] = {0, 1, 1, 0};
inline constexpr int64_t kShape[] = {4, 2};
inline constexpr redpoll_tensor kX{REDPOLL_FLOAT32, 2, kShape, kPoints};
inline constexpr redpoll_tensor kY{REDPOLL_INT64, 1, kShape, kLabels};
inline constexpr redpoll_examples kExamples{&kX, 1, &kY, 1};

inline Model xor_model() {
  Model model;
  must(redpoll_model_load("builtin:xor", model.out()));
  return model;
}

inline Dataset xor_arrays() {
  Dataset dataset;
  must(redpoll_dataset_from_arrays(&kExamples, 0, dataset.out()));
  return dataset;
}

inline Component component_of(redpoll_callbacks callbacks) {
  callbacks.struct_size = sizeof callbacks;
  Component component;
  must(redpoll_component_create(&callbacks, component.out()));
  return component;
}

inline std::vector<float> floats_of(const redpoll_tensors* tensors, const char* name) {
  redpoll_tensor tensor;
  must(redpoll_tensors_find(tensors, name, &tensor));
  const auto* first = static_cast<const float*>(tensor.data);
  return {first, first + redpoll_tensor_size(&tensor)};
}

inline std::string text_of(const redpoll_bytes* bytes) {
  return {static_cast<const char*>(redpoll_bytes_data(bytes)), redpoll_bytes_size(bytes)};
}

}  // namespace app

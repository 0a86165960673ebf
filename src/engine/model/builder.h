// Writes a model in C++, as `torch.export` would record it. layers.h has the usual layers.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/tensor.h"
#include "engine/model/model.h"

namespace redpoll {

/// A layer's output while a model is built: a batch of float32 examples.
struct Activation {
  ValueRef value;
  Shape shape;  // of one example
};

struct ModelDraft;

/// One submodule of the model that is being built, such as "layer1.conv". Its path prefixes the names of the
/// parameters and operations that are added through it. Valid only during `build_model`.
class Scope {
 public:
  explicit Scope(ModelDraft& draft, std::string path = "") : draft_(&draft), path_(std::move(path)) {}

  Scope child(std::string_view name) const;

  /// Uniform in [-bound, bound). The values depend only on the seed and the parameter's name.
  ValueRef uniform_parameter(std::string_view name, const Shape& shape, double bound) const;
  ValueRef filled_parameter(std::string_view name, const Shape& shape, float value) const;

  /// Records an operator whose one result has `shape` for each example.
  Activation call(std::string op, Argument::List arguments, Shape shape) const;
  /// The same, with one more argument at the end: true in training and false in evaluation.
  Activation call_with_mode(std::string op, Argument::List arguments, Shape shape) const;

 private:
  std::string path_of(std::string_view name) const;
  ValueRef add_parameter(std::string_view name, Tensor value) const;

  ModelDraft* draft_;
  std::string path_;
};

/// What `forward` is to a PyTorch module. An input that does not fit is a bug in the calling code, and
/// aborts.
using Layer = std::function<Activation(const Scope&, const Activation&)>;

struct BuildOptions {
  std::string name;
  Shape input_shape;       // of one example
  int64_t batch_size = 2;  // the example value of the symbol "batch"
  uint64_t seed = 0;
};

/// The model has one input, named "input", one output, and no loss yet.
Model build_model(const Layer& network, const BuildOptions& options);

}  // namespace redpoll

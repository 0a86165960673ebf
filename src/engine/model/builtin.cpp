#include "engine/model/builtin.h"

#include "engine/model/layers.h"
#include "engine/model/losses.h"

namespace redpoll {
namespace {

using namespace nn;

// NVIDIA FLARE's smallest edge example.
Layer exclusive_or() {
  return [](const Scope& scope, const Activation& x) {
    const Activation hidden = sigmoid()(scope, linear(4)(scope.child("linear1"), x));
    return linear(2)(scope.child("linear2"), hidden);
  };
}

// The two-layer network of the FedAvg paper.
Layer mlp() { return sequential({flatten(), linear(200), relu(), linear(200), relu(), linear(10)}); }

Layer with_dense_head(std::vector<Layer> layers) {
  layers.insert(layers.end(), {flatten(), linear(120), relu(), linear(84), relu(), linear(10)});
  return sequential(std::move(layers));
}

// As in NIID-Bench.
Layer lenet() {
  return with_dense_head({conv2d(6, 5), relu(), max_pool2d(2), conv2d(16, 5), relu(), max_pool2d(2)});
}

// The CIFAR-10 network of NVIDIA FLARE's edge examples.
Layer flare_cifar() {
  return with_dense_head({conv2d(6, 5, {.stride = 2}), relu(), conv2d(16, 5, {.stride = 2}), relu()});
}

// The CIFAR-10 network of pfl-research's benchmark.
Layer pfl_cnn() {
  return sequential({conv2d(32, 3), relu(), conv2d(64, 3), relu(), max_pool2d(2), dropout(0.25), flatten(),
                     linear(128), relu(), dropout(0.5), linear(10)});
}

Layer conv3x3(int64_t channels, int64_t stride) {
  return conv2d(channels, 3, {.stride = stride, .padding = 1, .bias = false});
}

Layer residual(int64_t channels, int64_t stride) {
  const Layer body =
      sequential({conv3x3(channels, stride), group_norm(2), relu(), conv3x3(channels, 1), group_norm(2)});
  const Layer skip = stride == 1 ? identity() : conv2d(channels, 1, {.stride = stride});
  return [=](const Scope& scope, const Activation& x) {
    // In a statement of its own, so that the body's parameters come first with any compiler.
    const Activation change = body(scope.child("body"), x);
    return relu()(scope, add(scope, change, skip(scope.child("skip"), x)));
  };
}

// MLPerf Tiny's ResNet-8, with group norm as is usual in federated learning.
Layer resnet8() {
  return sequential({conv3x3(16, 1), group_norm(2), relu(), residual(16, 1), residual(32, 2), residual(64, 2),
                     adaptive_avg_pool2d(1), flatten(), linear(10)});
}

struct Builtin {
  Layer (*network)();
  BuildOptions options;
};

std::vector<Builtin> builtins() {
  return {{exclusive_or, {.name = "xor", .input_shape = {2}, .batch_size = 1}},
          {mlp, {.name = "mlp", .input_shape = {1, 28, 28}, .batch_size = 10}},
          {lenet, {.name = "lenet", .input_shape = {1, 28, 28}, .batch_size = 10}},
          {flare_cifar, {.name = "flare_cifar", .input_shape = {3, 32, 32}, .batch_size = 4}},
          {pfl_cnn, {.name = "pfl_cnn", .input_shape = {3, 32, 32}, .batch_size = 10}},
          {resnet8, {.name = "resnet8", .input_shape = {3, 32, 32}, .batch_size = 16}}};
}

}  // namespace

std::vector<std::string> builtin_names() {
  return map_each(builtins(), [](const Builtin& builtin) { return builtin.options.name; });
}

Result<Model> builtin_model(std::string_view name, uint64_t seed) {
  for (Builtin& builtin : builtins()) {
    if (builtin.options.name != name) continue;
    builtin.options.seed = seed;
    Model model = build_model(builtin.network(), builtin.options);
    RP_TRY(set_loss(model, "cross_entropy"));
    return model;
  }
  return Error{ErrorKind::kNotFound, text("there is no built-in model ", quote(name),
                                          "; the built-in models are ", join(builtin_names()))};
}

}  // namespace redpoll

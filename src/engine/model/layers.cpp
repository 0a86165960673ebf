#include "engine/model/layers.h"

#include <cmath>

namespace redpoll::nn {
namespace {

constexpr double kNormEpsilon = 1e-5;

Argument pair_of(int64_t size) { return {Argument::List{{size}, {size}}}; }

// The input, a weight and perhaps a bias. PyTorch's `kaiming_uniform_(a=sqrt(5))` comes to the same bound for
// the weight as it uses for the bias.
Argument::List with_weights(const Scope& scope, const Activation& x, const Shape& weight_shape,
                            bool bias = true) {
  const double bound = 1 / std::sqrt(static_cast<double>(element_count(ShapeView(weight_shape).subspan(1))));
  return {{x.value},
          {scope.uniform_parameter("weight", weight_shape, bound)},
          bias ? Argument{scope.uniform_parameter("bias", {weight_shape[0]}, bound)} : Argument{}};
}

// For an image [channels, height, width] under a sliding window.
Shape windowed_shape(const Shape& image, int64_t kernel_size, int64_t stride, int64_t padding) {
  RP_CHECK(image.size() == 3 && stride > 0);
  Shape shape = image;
  for (const size_t axis : {1, 2}) {
    const int64_t travel = image[axis] + 2 * padding - kernel_size;
    RP_CHECK(travel >= 0);
    shape[axis] = travel / stride + 1;
  }
  return shape;
}

Layer elementwise(const char* op) {
  return [op](const Scope& scope, const Activation& x) { return scope.call(op, {{x.value}}, x.shape); };
}

}  // namespace

Layer linear(int64_t out_features) {
  return [=](const Scope& scope, const Activation& x) {
    RP_CHECK(!x.shape.empty());
    Shape shape = x.shape;
    shape.back() = out_features;
    return scope.call("aten.linear.default", with_weights(scope, x, {out_features, x.shape.back()}), shape);
  };
}

Layer conv2d(int64_t out_channels, int64_t kernel_size, ConvOptions options) {
  return [=](const Scope& scope, const Activation& x) {
    Shape shape = windowed_shape(x.shape, kernel_size, options.stride, options.padding);
    shape[0] = out_channels;
    Argument::List arguments =
        with_weights(scope, x, {out_channels, x.shape[0], kernel_size, kernel_size}, options.bias);
    arguments.push_back(pair_of(options.stride));
    arguments.push_back(pair_of(options.padding));
    return scope.call("aten.conv2d.default", std::move(arguments), shape);
  };
}

Layer group_norm(int64_t groups) {
  return [=](const Scope& scope, const Activation& x) {
    RP_CHECK(!x.shape.empty() && groups > 0 && x.shape[0] % groups == 0);
    const ValueRef weight = scope.filled_parameter("weight", {x.shape[0]}, 1);
    const ValueRef bias = scope.filled_parameter("bias", {x.shape[0]}, 0);
    return scope.call("aten.group_norm.default", {{x.value}, {groups}, {weight}, {bias}, {kNormEpsilon}},
                      x.shape);
  };
}

Layer max_pool2d(int64_t kernel_size) {
  return [=](const Scope& scope, const Activation& x) {
    return scope.call("aten.max_pool2d.default", {{x.value}, pair_of(kernel_size), pair_of(kernel_size)},
                      windowed_shape(x.shape, kernel_size, kernel_size, 0));
  };
}

Layer adaptive_avg_pool2d(int64_t output_size) {
  return [=](const Scope& scope, const Activation& x) {
    RP_CHECK(x.shape.size() == 3);
    return scope.call("aten.adaptive_avg_pool2d.default", {{x.value}, pair_of(output_size)},
                      {x.shape[0], output_size, output_size});
  };
}

Layer dropout(double rate) {
  return [=](const Scope& scope, const Activation& x) {
    return scope.call_with_mode("aten.dropout.default", {{x.value}, {rate}}, x.shape);
  };
}

Layer relu() { return elementwise("aten.relu.default"); }

Layer sigmoid() { return elementwise("aten.sigmoid.default"); }

Layer flatten() {
  return [](const Scope& scope, const Activation& x) {
    return scope.call("aten.flatten.using_ints", {{x.value}, {int64_t{1}}}, {element_count(x.shape)});
  };
}

Layer identity() {
  return [](const Scope&, const Activation& x) { return x; };
}

Layer sequential(std::vector<Layer> layers) {
  return [children = std::move(layers)](const Scope& scope, const Activation& input) {
    Activation x = input;
    for (size_t i = 0; i < children.size(); ++i) x = children[i](scope.child(text(i)), x);
    return x;
  };
}

Activation add(const Scope& scope, const Activation& a, const Activation& b) {
  RP_CHECK(a.shape == b.shape);
  return scope.call("aten.add.Tensor", {{a.value}, {b.value}}, a.shape);
}

}  // namespace redpoll::nn

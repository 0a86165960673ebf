#include "engine/graph/primitives/products.h"

#include <array>

#include "engine/graph/ops.h"

namespace redpoll::graph {
namespace {

// A float holds every argmax index of an image of up to this many pixels exactly.
constexpr int64_t kMaxPooledPixels = int64_t{1} << 24;

// Checks the numbers, and returns the extent of the axis with its padding.
int64_t checked_extent(const Slide& slide) {
  for (const int64_t number : {slide.output, slide.kernel, slide.stride, slide.dilation}) {
    require(number >= 1 && number <= kMaxElements,
            "a window needs an output size, kernel, stride and dilation of at least 1");
  }
  require(slide.padding >= 0 && slide.padding <= kMaxElements, "padding ", slide.padding, " is out of range");
  return std::max((slide.output - 1) * slide.stride + (slide.kernel - 1) * slide.dilation + 1,
                  slide.padding + slide.input);
}

struct WindowTypes {
  Type image;
  Type features;
};

WindowTypes window_types(const Window& window, int64_t batch, int64_t channels, int64_t features) {
  const Shape padded = {checked_extent(window.height), checked_extent(window.width), channels};
  require(checked_element_count(padded).ok(), "an image with its padding, ", padded, ", is too large");
  return {{kFloat, {batch, window.height.input, window.width.input, channels}},
          {kFloat, {batch, window.height.output, window.width.output, features}}};
}

void require_rank_four(const Types& inputs) {
  for (const Type& input : inputs) require(input.rank() == 4, "expected four dimensions, but got ", input);
}

WindowTypes pool_types(const Window& window, const Types& inputs) {
  require_rank_four(inputs);
  return window_types(window, inputs[0].shape[0], inputs[0].shape[3], inputs[0].shape[3]);
}

std::string describe(const Window& window) {
  const auto pair = [&](int64_t Slide::*field) {
    return text(window.height.*field, "x", window.width.*field);
  };
  return text(pair(&Slide::kernel), " stride ", pair(&Slide::stride), " dilation ", pair(&Slide::dilation),
              " padding ", pair(&Slide::padding));
}

}  // namespace

Types MatMul::infer(const Types& inputs) const {
  const Type& a = inputs[0];
  const Type& b = inputs[1];
  require_float(a);
  const int64_t last = a.rank() - 1;
  require(a.rank() >= 2 && a.rank() == b.rank() &&
              resized(resized(a, last - 1, a.shape[last]), last, b.shape[last]) == b,
          "cannot multiply ", a, " by ", b);
  return {resized(a, last, b.shape[last])};
}

Values MatMul::gradient(const Backward& pass) const {
  return {matmul(pass.gradient, transpose(pass.inputs[1], -1, -2)),
          matmul(transpose(pass.inputs[0], -1, -2), pass.gradient)};
}

Types Conv::infer(const Types& inputs) const {
  require_rank_four(inputs);
  require(groups >= 1 && groups <= kMaxElements, "groups must be at least 1, but is ", groups);
  const int64_t channels =
      pass == ConvPass::kImageGradient ? inputs[1].shape[2] * groups : inputs[0].shape[3];
  const int64_t count = inputs[1].shape[3];
  require(channels > 0 && count > 0 && channels % groups == 0 && count % groups == 0, channels, " input and ",
          count, " output channels cannot be divided into ", groups, " groups");
  const auto [image, features] = window_types(window, inputs[0].shape[0], channels, count);
  const Type filter{kFloat, {window.height.kernel, window.width.kernel, channels / groups, count}};

  const std::array<std::array<const Type*, 3>, 3> signatures = {
      {{&image, &filter, &features}, {&features, &filter, &image}, {&image, &features, &filter}}};
  const auto& [first, second, result] = signatures[static_cast<size_t>(pass)];
  require(inputs[0] == *first && inputs[1] == *second, "expected ", *first, " and ", *second,
          " (channels last), but got ", inputs[0], " and ", inputs[1]);
  return {*result};
}

Values Conv::gradient(const Backward& backward) const {
  const auto conv = [&](ConvPass other, Value first, Value second) {
    return first.graph().add_one(Conv{other, window, groups}, {first, second});
  };
  using enum ConvPass;
  const Value a = backward.inputs[0];
  const Value b = backward.inputs[1];
  const Value g = backward.gradient;
  if (pass == kForward) return {conv(kImageGradient, g, b), conv(kFilterGradient, a, g)};
  if (pass == kImageGradient) return {conv(kForward, g, b), conv(kFilterGradient, g, a)};
  return {conv(kImageGradient, b, g), conv(kForward, a, g)};
}

std::string Conv::attributes() const {
  constexpr std::array<std::string_view, 3> kPasses = {"", "image gradient ", "filter gradient "};
  return text(kPasses[static_cast<size_t>(pass)], describe(window),
              groups == 1 ? "" : text(" groups ", groups));
}

Types MaxPool::infer(const Types& inputs) const {
  const auto [image, features] = pool_types(window, inputs);
  require_type("the image", inputs[0], image);
  require(window.height.input * window.width.input <= kMaxPooledPixels, "cannot pool an image of more than ",
          kMaxPooledPixels, " pixels");
  return {features, features};
}

Values MaxPool::gradient(const Backward& pass) const {
  return {pass.gradient.graph().add_one(MaxUnpool{window}, {pass.gradient, pass.extras[0]})};
}

std::string MaxPool::attributes() const { return describe(window); }

Types MaxUnpool::infer(const Types& inputs) const {
  const auto [image, features] = pool_types(window, inputs);
  require_type("the values", inputs[0], features);
  require_type("the argmax indices", inputs[1], features);
  return {image};
}

std::string MaxUnpool::attributes() const { return describe(window); }

}  // namespace redpoll::graph

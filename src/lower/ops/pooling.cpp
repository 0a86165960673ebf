// Max, average and adaptive pooling.
#include <algorithm>

#include "lower/idioms.h"
#include "lower/table.h"

namespace redpoll::lower {
namespace {

// A tensor [..., C, spatial axes] as the primitives want it, [N, H, W, C], and back.
class Images {
 public:
  Images(Value x, size_t spatial_axes)
      : leading_(sizes(x, 0, x.rank() - static_cast<int64_t>(spatial_axes))), planar_(spatial_axes == 2) {
    require(!leading_.empty(), "an input of shape ", x.shape(), " has no channels");
  }

  Value enter(Value x) const {
    const Shape planes = {element_count(sizes(x, 0, std::ssize(leading_) - 1)), leading_.back(),
                          planar_ ? x.size(-2) : 1, x.size(-1)};
    return move_axis(reshape(x, planes), 1, -1);
  }
  Value leave(Value y) const {
    return reshape(move_axis(y, -1, 1), joined(leading_, sizes(y, planar_ ? 1 : 2, 3)));
  }

 private:
  Shape leading_;
  bool planar_;
};

Window window_of(const Call& c, Value x, size_t count, bool dilates) {
  const Shape kernel = c.per_axis("kernel_size", count);
  const Shape stride = c.per_axis("stride", count, kernel);
  const Shape padding = c.per_axis("padding", count, {0});
  const Shape dilation = dilates ? c.per_axis("dilation", count, {1}) : Shape(count, 1);
  Window window;
  for (size_t i = 0; i < count; ++i) {
    Slide& slide = i + 1 == count ? window.width : window.height;
    slide = {x.size(static_cast<int64_t>(i - count)), 0, kernel[i], stride[i], dilation[i], padding[i]};
    require(slide.stride >= 1, "the stride must be at least 1");
    const int64_t room = slide.input + 2 * slide.padding - (slide.kernel - 1) * slide.dilation - 1 +
                         (c.flag("ceil_mode", false) ? slide.stride - 1 : 0);
    require(room >= 0, "the kernel ", kernel, " is larger than the input ", x.shape());
    slide.output = room / slide.stride + 1;
    if ((slide.output - 1) * slide.stride >= slide.input + slide.padding)
      --slide.output;  // it would start past the end
  }
  return window;
}

Lowering max_pool(size_t count) {
  return [count](const Call& c) {
    const Value x = c.floats("self");
    const Images images(x, count);
    const Values pooled = c.graph().add(MaxPool{window_of(c, x, count, true)}, {images.enter(x)});
    return Values{images.leave(pooled[0]), images.leave(cast(pooled[1], kInt))};
  };
}

// Pools again instead of reading `indices`: that merges with the forward node, whose places are already
// floats.
Value max_pool_backward(const Call& c) {
  const Value x = c.floats("self");
  const Images images(x, 2);
  const Window window = window_of(c, x, 2, true);
  const Value places = c.graph().add(MaxPool{window}, {images.enter(x)})[1];
  return images.leave(c.graph().add_one(MaxUnpool{window}, {images.enter(c.tensor("grad_output")), places}));
}

// How many positions each output of an axis averages over.
Value divisors(Graph& graph, const Slide& slide, bool counts_padding) {
  const int64_t margin = counts_padding ? slide.padding : 0;
  const auto count_at = [&](int64_t output) {
    const int64_t start = output * slide.stride - slide.padding;
    return std::min(start + slide.kernel, slide.input + margin) - std::max(start, -margin);
  };
  if (count_at(0) == slide.kernel && count_at(slide.output - 1) == slide.kernel) {
    return splat(graph, static_cast<double>(slide.kernel), {kFloat, {}});
  }
  const Value start = iota(graph, slide.output) * slide.stride - slide.padding;
  return cast(minimum(start + slide.kernel, slide.input + margin) - maximum(start, -margin), kFloat);
}

// The sums are a depthwise convolution with ones.
Lowering average_pool(size_t count) {
  return [count](const Call& c) {
    const Images images(c.tensor("self"), count);
    const Window window = window_of(c, c.tensor("self"), count, false);
    const Value x = images.enter(c.floats("self"));
    const Value ones =
        splat(c.graph(), 1, {kFloat, {window.height.kernel, window.width.kernel, 1, x.size(3)}});
    const Value sums = c.graph().add_one(Conv{ConvPass::kForward, window, x.size(3)}, {x, ones});
    if (c.has("divisor_override")) return images.leave(sums / c.integer("divisor_override"));
    const bool counts_padding = c.flag("count_include_pad", true);
    return images.leave(sums / (along_axis(divisors(c.graph(), window.height, counts_padding), 1, 4) *
                                along_axis(divisors(c.graph(), window.width, counts_padding), 2, 4)));
  };
}

// Output `o` of `count` averages the inputs from floor(o * size / count) up to ceil((o + 1) * size / count).
Value adaptive_average_along(Value x, int64_t axis, int64_t count) {
  const int64_t size = x.size(axis);
  require(count >= 1, "the output size must be at least 1, but is ", count);
  if (size % count == 0) {
    const Value split =
        reshape(x, joined(joined(sizes(x, 0, axis), {count, size / count}), sizes(x, axis + 1)));
    return squeeze(mean(split, {axis + 1}), axis + 1);
  }
  const Value input = unsqueeze(iota(x.graph(), size), 1) * count;
  const Value output = iota(x.graph(), count) * size;
  const Value seen = cast(logical_and(input + count > output, input < output + size), kFloat);
  return move_axis(matmul(move_axis(x, axis, -1), seen / sum(seen, {0})), -1, axis);
}

Lowering adaptive_average_pool(size_t count) {
  return [count](const Call& c) {
    Value x = c.floats("self");
    const Shape wanted = c.per_axis("output_size", count);
    Axes spatial = all_axes(std::ssize(wanted));
    for (int64_t& axis : spatial) axis = wrap_axis(axis - std::ssize(wanted), x.rank());
    if (wanted == Shape(count, 1)) return mean(x, spatial);
    for (size_t i = 0; i < count; ++i) x = adaptive_average_along(x, spatial[i], wanted[i]);
    return x;
  };
}

}  // namespace

void define_pooling(Table& table) {
  constexpr std::string_view kMax = "self, kernel_size, stride, padding, dilation, ceil_mode";
  table.define("max_pool1d max_pool1d_with_indices", kMax, max_pool(1));
  table.define("max_pool2d max_pool2d_with_indices", kMax, max_pool(2));
  table.define("max_pool2d_with_indices_backward",
               "grad_output, self, kernel_size, stride, padding, dilation, ceil_mode", max_pool_backward);
  constexpr std::string_view kAverage =
      "self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override";
  table.define("avg_pool1d", kAverage, average_pool(1));
  table.define("avg_pool2d", kAverage, average_pool(2));
  table.define("adaptive_avg_pool1d", "self, output_size", adaptive_average_pool(1));
  table.define("adaptive_avg_pool2d _adaptive_avg_pool2d", "self, output_size", adaptive_average_pool(2));
  table.define("adaptive_avg_pool3d _adaptive_avg_pool3d", "self, output_size", adaptive_average_pool(3));
}

}  // namespace redpoll::lower

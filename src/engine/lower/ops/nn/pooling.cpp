// Max, average and adaptive pooling.
#include <algorithm>

#include "engine/lower/ops/formulas.h"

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

using Slides = std::vector<Slide>;

Slides slides_of(const Call& c, Value x, size_t count, bool dilates) {
  const Shape kernel = c.per_axis("kernel_size", count);
  const Shape stride = c.per_axis("stride", count, kernel);
  const Shape padding = c.per_axis("padding", count, {0});
  const Shape dilation = dilates ? c.per_axis("dilation", count, {1}) : Shape(count, 1);
  Slides slides;
  for (size_t i = 0; i < count; ++i) {
    const int64_t size = x.size(static_cast<int64_t>(i) - static_cast<int64_t>(count));
    Slide slide{.input = size,
                .kernel = kernel[i],
                .stride = stride[i],
                .dilation = dilation[i],
                .padding = padding[i]};
    require(slide.stride >= 1, "the stride must be at least 1");
    const int64_t travel = slide.input + 2 * slide.padding - (slide.kernel - 1) * slide.dilation - 1 +
                           (c.flag("ceil_mode", false) ? slide.stride - 1 : 0);
    require(travel >= 0, "the kernel ", kernel, " is larger than the input ", x.shape());
    slide.output = travel / slide.stride + 1;
    if ((slide.output - 1) * slide.stride >= slide.input + slide.padding)
      --slide.output;  // it would start past the end
    slides.push_back(slide);
  }
  return slides;
}

// The window of the last one or two axes.
Window window_of(const Slides& slides) {
  return {slides.size() > 1 ? slides.end()[-2] : Slide(), slides.back()};
}

// A volume is pooled plane by plane, and then along its depth with each plane as one row.
Value unflatten_planes(Value rows, Value like) {
  return split_axis(rows, rows.rank() - 1, sizes(like, like.rank() - 2));
}
Slides along_depth(const Slides& slides, Value rows) { return {slides[0], {rows.size(-1), rows.size(-1)}}; }

// The maxima and their argmax indices.
Values pool_maxima(Value x, const Slides& slides) {
  if (slides.size() == 3) {
    const Values planes = pool_maxima(x, {slides[1], slides[2]});
    const Value rows = flatten_planes(planes[0]);
    const Values pooled = pool_maxima(rows, along_depth(slides, rows));
    const Value depth = map(Function::kDivide, {pooled[1], rows.size(-1)});
    const Value indices = depth * (x.size(-2) * x.size(-1)) + gather(flatten_planes(planes[1]), -2, depth);
    return {unflatten_planes(pooled[0], planes[0]), unflatten_planes(indices, planes[0])};
  }
  const Images images(x, slides.size());
  const Values pooled = x.graph().add(MaxPool{window_of(slides)}, {images.enter(x)});
  return {images.leave(pooled[0]), images.leave(cast(pooled[1], kInt))};
}

Lowering max_pool(size_t count) {
  return [count](const Call& c) {
    const Values pooled = pool_maxima(c.floats("self"), slides_of(c, c.tensor("self"), count, true));
    return Values{cast(pooled[0], c.tensor("self").dtype()), pooled[1]};
  };
}

// Pools again instead of reading `indices`: that merges with the forward node, whose argmax indices are
// floats already.
Value max_pool_backward(const Call& c) {
  const Value x = c.floats("self");
  const Images images(x, 2);
  const Window window = window_of(slides_of(c, x, 2, true));
  const Value indices = c.graph().add(MaxPool{window}, {images.enter(x)})[1];
  return images.leave(c.graph().add_one(MaxUnpool{window}, {images.enter(c.tensor("grad_output")), indices}));
}

Lowering max_unpool(size_t count) {
  return [count](const Call& c) {
    const Value x = c.floats("self");
    const Shape image = c.per_axis("output_size", count);
    const Shape leading = sizes(x, 0, x.rank() - std::ssize(image));
    const Shape flat = joined(leading, {element_count(sizes(x, std::ssize(leading)))});
    const Value zeros = splat(c.graph(), 0, {kFloat, joined(leading, image)});
    const Value rows = reshape(zeros, joined(leading, {element_count(image)}));
    const Scatter write{std::ssize(leading), false};
    return reshape(c.graph().add_one(write, {rows, reshape(c.tensor("indices"), flat), reshape(x, flat)}),
                   zeros.shape());
  };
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

Value divisors(const Call& c, const Slides& slides) {
  if (slides.size() > 1 && c.has("divisor_override"))
    return splat(c.graph(), static_cast<double>(c.integer("divisor_override")), {kFloat, {}});
  Value divisor = splat(c.graph(), 1, {kFloat, {}});
  for (const Slide& slide : slides)
    divisor = unsqueeze(divisor, -1) * divisors(c.graph(), slide, c.flag("count_include_pad", true));
  return divisor;
}

// Depthwise, which sums each window or spreads over it.
Value convolve_with_ones(Value x, const Slides& slides, ConvPass pass) {
  const Images images(x, slides.size());
  const Window window = window_of(slides);
  const Value image = images.enter(x);
  const Value ones =
      splat(x.graph(), 1, {kFloat, {window.height.kernel, window.width.kernel, 1, image.size(3)}});
  return images.leave(x.graph().add_one(Conv{pass, window, image.size(3)}, {image, ones}));
}

Value pool_sums(Value x, const Slides& slides) {
  if (slides.size() == 3) {
    const Value planes = pool_sums(x, {slides[1], slides[2]});
    const Value rows = flatten_planes(planes);
    return unflatten_planes(pool_sums(rows, along_depth(slides, rows)), planes);
  }
  return convolve_with_ones(x, slides, ConvPass::kForward);
}

Lowering average_pool(size_t count) {
  return [count](const Call& c) {
    const Slides slides = slides_of(c, c.tensor("self"), count, false);
    const Value sums = pool_sums(c.floats("self"), slides);
    return cast(sums / divisors(c, slides), c.tensor("self").dtype());
  };
}

Value average_pool_backward(const Call& c) {
  const Slides slides = slides_of(c, c.tensor("self"), 2, false);
  return convolve_with_ones(c.floats("grad_output") / divisors(c, slides), slides, ConvPass::kImageGradient);
}

// [size, count]: output `o` averages the inputs from floor(o * size / count) up to ceil((o + 1) * size /
// count).
Value adaptive_shares(Graph& graph, int64_t size, int64_t count) {
  const Value input = unsqueeze(iota(graph, size), 1) * count;
  const Value output = iota(graph, count) * size;
  const Value seen = cast(logical_and(input + count > output, input < output + size), kFloat);
  return seen / sum(seen, {0});
}

Value adaptive_average_along(Value x, int64_t axis, int64_t count) {
  const int64_t size = x.size(axis);
  require(count >= 1, "the output size must be at least 1, but is ", count);
  if (size % count == 0)
    return squeeze(mean(split_axis(x, axis, {count, size / count}), {axis + 1}), axis + 1);
  return move_axis(matmul(move_axis(x, axis, -1), adaptive_shares(x.graph(), size, count)), -1, axis);
}

Value adaptive_average_pool_backward(const Call& c) {
  Value gradient = c.floats("grad_output");
  for (const int64_t axis : {-2, -1}) {
    const Value shares = adaptive_shares(c.graph(), c.tensor("self").size(axis), gradient.size(axis));
    gradient = move_axis(matmul(move_axis(gradient, axis, -1), move_axis(shares, 0, 1)), -1, axis);
  }
  return gradient;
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

// Even windows are an ordinary pool. Otherwise each output gathers its window, repeating the last input where
// that is shorter than the longest; the last axis goes first, so that ties fall as in PyTorch.
Lowering adaptive_max_pool(size_t count) {
  return [count](const Call& c) {
    Value x = c.floats("self");
    const Shape wanted = c.per_axis("output_size", count);
    const Shape image = sizes(x, x.rank() - std::ssize(wanted));
    Slides even;
    for (size_t i = 0; i < count; ++i) {
      require(wanted[i] >= 1 && image[i] >= 1, "cannot pool ", image, " to ", wanted);
      if (image[i] % wanted[i] == 0)
        even.push_back({image[i], wanted[i], image[i] / wanted[i], image[i] / wanted[i]});
    }
    if (even.size() == count) return pool_maxima(x, even);

    Value indices = broadcast_to(reshape(iota(c.graph(), element_count(image)), image), x.shape());
    for (size_t i = count; i-- > 0;) {
      const int64_t axis = x.rank() - static_cast<int64_t>(count - i);
      const Value edge = unsqueeze(iota(c.graph(), wanted[i]), 1) * image[i];
      const Value first = map(Function::kDivide, {edge, wanted[i]});
      const Value last = map(Function::kDivide, {edge + image[i] - 1, wanted[i]});
      const Value seen = minimum(first + iota(c.graph(), image[i] / wanted[i] + 2), last);
      const Value argmax = along(take(x, axis, seen), axis + 1, ArgMax{});
      for (Value* pooled : {&x, &indices})
        *pooled = squeeze(gather(take(*pooled, axis, seen), axis + 1, argmax), axis + 1);
    }
    return Values{x, indices};
  };
}

}  // namespace

void define_pooling(Table& table) {
  constexpr std::string_view kMax = "self, kernel_size, stride, padding, dilation, ceil_mode";
  table.define("max_pool1d max_pool1d_with_indices", kMax, max_pool(1));
  table.define("max_pool2d max_pool2d_with_indices", kMax, max_pool(2));
  table.define("max_pool3d max_pool3d_with_indices", kMax, max_pool(3));
  table.define("max_unpool2d", "self, indices, output_size", max_unpool(2));
  table.define("max_unpool3d", "self, indices, output_size", max_unpool(3));
  table.define("adaptive_max_pool1d", "self, output_size", adaptive_max_pool(1));
  table.define("adaptive_max_pool2d", "self, output_size", adaptive_max_pool(2));
  table.define("adaptive_max_pool3d", "self, output_size", adaptive_max_pool(3));
  table.define("max_pool2d_with_indices_backward",
               "grad_output, self, kernel_size, stride, padding, dilation, ceil_mode", max_pool_backward);
  constexpr std::string_view kAverage =
      "self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override";
  table.define("avg_pool1d", kAverage.substr(0, kAverage.rfind(',')), average_pool(1));
  table.define("avg_pool2d", kAverage, average_pool(2));
  table.define("avg_pool3d", kAverage, average_pool(3));
  table.define(
      "avg_pool2d_backward",
      "grad_output, self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override",
      average_pool_backward);
  table.define("_adaptive_avg_pool2d_backward", "grad_output, self", adaptive_average_pool_backward);
  table.define("adaptive_avg_pool1d", "self, output_size", adaptive_average_pool(1));
  table.define("adaptive_avg_pool2d _adaptive_avg_pool2d", "self, output_size", adaptive_average_pool(2));
  table.define("adaptive_avg_pool3d _adaptive_avg_pool3d", "self, output_size", adaptive_average_pool(3));
}

}  // namespace redpoll::lower

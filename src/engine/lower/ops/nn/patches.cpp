// Operators that move an image's pixels into channels and back, or sample it at given points.
#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// Splits the last axes of `x` as `parts`, reorders those, and merges them as `result`.
Value regroup(Value x, int64_t axes, const Shape& parts, const Axes& order, const Shape& result) {
  const Shape leading = sizes(x, 0, x.rank() - axes);
  Axes whole_order = all_axes(std::ssize(leading));
  for (const int64_t axis : order) whole_order.push_back(std::ssize(leading) + axis);
  return reshape(permute(reshape(x, joined(leading, parts)), whole_order), joined(leading, result));
}

int64_t factor_of(const Call& c, std::string_view name) {
  const int64_t factor = c.per_axis(name, 1)[0];
  require(factor >= 1, "argument '", name, "' must be at least 1, but is ", factor);
  return factor;
}

Value pixel_shuffle(const Call& c) {
  const Value x = c.tensor("self");
  const int64_t f = factor_of(c, "upscale_factor");
  const int64_t channels = x.size(-3) / (f * f);
  return regroup(x, 3, {channels, f, f, x.size(-2), x.size(-1)}, {0, 3, 1, 4, 2},
                 {channels, x.size(-2) * f, x.size(-1) * f});
}

Value pixel_unshuffle(const Call& c) {
  const Value x = c.tensor("self");
  const int64_t f = factor_of(c, "downscale_factor");
  const Shape small = {x.size(-2) / f, x.size(-1) / f};
  require(small[0] * f == x.size(-2) && f <= std::max<int64_t>(x.size(-2), 1), "an image of shape ",
          x.shape(), " does not divide by ", f);
  return regroup(x, 3, {x.size(-3), small[0], f, small[1], f}, {0, 2, 4, 1, 3},
                 joined({x.size(-3) * f * f}, small));
}

Value channel_shuffle(const Call& c) {
  const Value x = c.tensor("self");
  const int64_t groups = factor_of(c, "groups");
  return regroup(x, x.rank() - 1, {groups, x.size(1) / groups, element_count(sizes(x, 2))}, {1, 0, 2},
                 sizes(x, 1));
}

// `indices` is [taps, patches]: where each tap of each patch lies in the padded image.
struct Patches {
  Patches(const Call& c, const Shape& image) : padding(c.per_axis("padding", 2)) {
    const Shape kernel = c.per_axis("kernel_size", 2);
    const Shape dilation = c.per_axis("dilation", 2);
    const Shape stride = c.per_axis("stride", 2);
    Values along_each;  // [kernel, outputs]
    for (size_t i = 0; i < 2; ++i) {
      padded.push_back(image[i] + 2 * padding[i]);
      const int64_t travel = padded[i] - (kernel[i] - 1) * dilation[i] - 1;
      require(travel >= 0 && stride[i] >= 1, "the kernel ", kernel, " does not fit an image of ", image);
      along_each.push_back(unsqueeze(iota(c.graph(), kernel[i]), 1) * dilation[i] +
                           iota(c.graph(), travel / stride[i] + 1) * stride[i]);
    }
    require(checked_element_count(padded).ok(), "an image with its padding, ", padded, ", is too large");
    const Value pixels = unsqueeze(unsqueeze(along_each[0], 1), 3) * padded[1] + unsqueeze(along_each[1], 1);
    indices = reshape(pixels, {kernel[0] * kernel[1], pixels.size(2) * pixels.size(3)});
  }

  Value with_margins(Value x, int64_t sign) const {
    return pad(pad(x, -2, sign * padding[0], sign * padding[0]), -1, sign * padding[1], sign * padding[1]);
  }

  Shape padding;
  Shape padded;
  Value indices;
};

Value im2col(const Call& c) {
  const Value x = c.tensor("self");
  const Patches patches(c, {x.size(-2), x.size(-1)});
  const Value taps = take(flatten_planes(patches.with_margins(x, 1)), -1, patches.indices);
  return merge_axes(taps, x.rank() - 3, x.rank() - 1);
}

Value col2im(const Call& c) {
  const Value x = c.tensor("self");
  const Patches patches(c, c.per_axis("output_size", 2));
  require(patches.indices.count() > 0, "the kernel is empty");
  const Shape planes = joined(sizes(x, 0, x.rank() - 2), {x.size(-2) / patches.indices.size(0)});
  const Value values = reshape(x, joined(planes, {patches.indices.count()}));
  const Value zeros =
      splat(c.graph(), 0, {x.dtype(), joined(planes, {patches.padded[0] * patches.padded[1]})});
  const Value indices = broadcast_to(flattened(patches.indices), values.shape());
  const Value sums = scatter(zeros, {.axis = values.rank() - 1, .add = true}, indices, values);
  return patches.with_margins(reshape(sums, joined(planes, patches.padded)), -1);
}

// The values of `interpolation_mode` and `padding_mode`.
constexpr int64_t kNearest = 1;
constexpr int64_t kCubic = 2;
constexpr int64_t kZeros = 0;
constexpr int64_t kReflection = 2;

// From -1..1 to pixels.
Value in_pixels(const Call& c, Value coordinate, int64_t size) {
  return c.flag("align_corners") ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
}

// Where a position outside the image takes its value from.
Value padded_position(const Call& c, Value position, int64_t size) {
  const bool aligned = c.flag("align_corners");
  if (c.integer("padding_mode") == kZeros) return position;
  if (c.integer("padding_mode") == kReflection && size > 1) {
    const double low = aligned ? 0 : -0.5;
    const int64_t span = aligned ? size - 1 : size;
    const Value folded = map(Function::kFmod, {abs(position - low), 2 * span});
    position = where(folded < span, folded, 2 * span - folded) + low;
  }
  return where(position <= 0, 0, where(position >= size - 1, size - 1, position));
}

// Keys' cubic kernel with PyTorch's parameter, for the pixel `offset` away from the one that a point lies in.
Value cubic_weight(Value fraction, int offset) {
  constexpr double kA = -0.75;
  const Value d = offset <= 0 ? fraction - offset : offset - fraction;
  return offset == 0 || offset == 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1
                                    : (((d - 5) * d + 8) * d - 4) * kA;
}

// The weighted sum over the corners around each point, axis by axis. `flat` is [N, C, pixels].
Value sample(const Call& c, Value flat, const Values& positions, const Shape& image, size_t axis, Value pixel,
             Value weight) {
  if (axis == image.size()) return gather(flat, 2, cast(pixel, kInt)) * weight;
  const auto corner = [&](Value position, Value share) {
    const Value inside = logical_and(position >= 0, position < image[axis]);
    return sample(c, flat, positions, image, axis + 1,
                  pixel * image[axis] + cast(where(inside, position, 0), kInt),
                  weight * where(inside, share, 0));
  };
  if (c.integer("interpolation_mode") == kCubic) {
    const Value low = floor(positions[axis]);
    const auto tap = [&](int offset) {
      return corner(padded_position(c, low + offset, image[axis]),
                    cubic_weight(positions[axis] - low, offset));
    };
    return tap(-1) + tap(0) + tap(1) + tap(2);
  }
  const Value position = padded_position(c, positions[axis], image[axis]);
  if (c.integer("interpolation_mode") == kNearest) return corner(round(position), full_like(position, 1));
  const Value low = floor(position);
  return corner(low, low + 1 - position) + corner(low + 1, position - low);
}

Value grid_sample(const Call& c) {
  const Value x = c.floats("input");
  const Value grid = c.floats("grid");
  const Shape image = sizes(x, 2);
  require(image.size() <= 3 && grid.rank() == x.rank() && grid.size(-1) == std::ssize(image),
          "a grid of shape ", grid.shape(), " does not fit an input of shape ", x.shape());
  const Shape points = sizes(grid, 1, grid.rank() - 1);
  Values positions;  // [N, 1, points]; the grid has x first
  for (int64_t axis = 0; axis < std::ssize(image); ++axis) {
    const Value coordinate =
        reshape(pick(grid, -1, std::ssize(image) - 1 - axis), {grid.size(0), 1, element_count(points)});
    positions.push_back(in_pixels(c, coordinate, image[axis]));
  }
  const Value flat = reshape(x, {x.size(0), x.size(1), element_count(image)});
  const Value result = sample(c, flat, positions, image, 0, splat(c.graph(), 0, {kInt, {}}),
                              splat(c.graph(), 1, {kFloat, {}}));
  return reshape(result, joined(sizes(x, 0, 2), points));
}

Value affine_grid(const Call& c) {
  const Value theta = c.floats("theta");
  const Shape size = c.integers("size");
  require(size.size() == 4 || size.size() == 5, "the size ", size,
          " is not that of a batch of images or volumes");
  const Shape image(size.begin() + 2, size.end());
  Values coordinates = {splat(c.graph(), 1, {kFloat, image})};
  for (int64_t axis = 0; axis < std::ssize(image); ++axis) {
    const int64_t count = image[axis];
    const Value line = (2 * iota(c.graph(), count) - (count - 1)) /
                       (c.flag("align_corners") && count > 1 ? count - 1 : count);
    coordinates.insert(coordinates.begin(), broadcast_to(along_axis(line, axis, std::ssize(image)), image));
  }
  const Value points = reshape(stack(coordinates, -1), {element_count(image), std::ssize(coordinates)});
  return reshape(matmul(points, transpose(theta, -1, -2)), joined({size[0]}, image, {std::ssize(image)}));
}

}  // namespace

void define_patches(Table& table) {
  table.define("pixel_shuffle", "self, upscale_factor", pixel_shuffle);
  table.define("pixel_unshuffle", "self, downscale_factor", pixel_unshuffle);
  table.define("channel_shuffle", "self, groups", channel_shuffle);
  table.define("im2col", "self, kernel_size, dilation, padding, stride", im2col);
  table.define("col2im", "self, output_size, kernel_size, dilation, padding, stride", col2im);
  table.define("grid_sampler grid_sampler_2d grid_sampler_3d",
               "input, grid, interpolation_mode, padding_mode, align_corners", grid_sample);
  table.define("affine_grid_generator", "theta, size, align_corners", affine_grid);
}

}  // namespace redpoll::lower

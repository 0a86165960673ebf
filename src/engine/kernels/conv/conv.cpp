// Chooses the method of a convolution by estimates of their costs.
#include "engine/kernels/conv/methods.h"

namespace redpoll::kernels {
namespace {

// From this depth, one tap pays for loading and storing its tile, and packing a tap's filter pays as well.
constexpr Index kDeepTap = 128;
// From this many channels, one tap fills a few tiles of the filter gradient.
constexpr Index kTallTap = 16;
// The most entries in the tables of all patches' filter rows.
constexpr double kMaxPatchRows = 1 << 20;
// A tile one vector wide loads more than it multiplies.
constexpr double kNarrowTileCost = 1.15;
// Loading and storing a tile where its rows overlap others costs as much as this much depth.
constexpr double kScatterDepth = 14;

// The cost of starting a product, and of padding its last tile.
constexpr double kPatchCost = 600;

// In vector multiply-adds, for each row and each step of the depth.
double row_cost(const Loops& loops, Index columns) {
  return columns <= loops.lanes ? kNarrowTileCost : static_cast<double>(ceil_div(columns, loops.lanes));
}

// How often any row of any tile is visited, for each image.
double visits(const ConvShape& shape) {
  return static_cast<double>(shape.output().pixels()) *
         static_cast<double>(shape.window.height.kernel * shape.groups);
}

double patch_count(const Window& window, Direction direction) {
  const auto count = [&](const Slide& slide) {
    return static_cast<double>(segments_of(slide, direction, Cut::kByTarget).size());
  };
  return count(window.height) * count(window.width);
}

double gather_cost(const Loops& loops, const GatherShape& shape) {
  const double patches = patch_count(shape.window, shape.direction) * static_cast<double>(shape.groups) /
                         static_cast<double>(std::min<Index>(shape.images, 8));
  return visits(shape) * static_cast<double>(shape.window.width.kernel * shape.depth()) *
             row_cost(loops, shape.columns()) +
         kPatchCost * patches;
}

double scatter_cost(const Loops& loops, const ConvShape& shape) {
  const Slide& down = shape.window.height;
  const double depth = static_cast<double>(shape.features) +
                       kScatterDepth * static_cast<double>(down.stride) / static_cast<double>(down.kernel);
  return visits(shape) * depth * row_cost(loops, shape.window.width.kernel * shape.channels);
}

Cut filter_gradient_cut(const ConvShape& shape) {
  const double patches = patch_count(shape.window, Direction::kForwards);
  const bool by_patch = shape.group_channels() < kTallTap &&
                        patches * static_cast<double>(shape.taps() * shape.group_channels()) <= kMaxPatchRows;
  return by_patch ? Cut::kByTarget : Cut::kByTap;
}

}  // namespace

Index ConvShape::cost() const {
  return images *
         (input().floats() + output().pixels() * (filter_floats() / kMultiplyAddsPerMove + features));
}

std::unique_ptr<Convolution> Convolution::create(const Loops& loops, ConvPass pass, const ConvShape& shape,
                                                 bool updates) {
  if (updates) return filter_gradient(loops, shape, Cut::kByTap);
  if (shape.is_depthwise()) return depthwise(loops, pass, shape);
  const GatherShape gathering(shape, pass);
  const double by_channels = gather_cost(loops, gathering);
  const double by_pixels = planar_cost(loops, pass, shape);
  if (gathering.is_backwards() && shape.has_runs() &&
      scatter_cost(loops, shape) < std::min(by_channels, by_pixels))
    return scatter_runs(loops, shape);
  if (by_pixels < by_channels) return planar(loops, pass, shape);
  if (pass == ConvPass::kFilterGradient) return filter_gradient(loops, shape, filter_gradient_cut(shape));
  // The second test bounds the tables, which hold each pixel once for each tap.
  const bool by_tap = gathering.depth() >= kDeepTap && gathering.depth() >= shape.taps();
  return gather(loops, gathering, by_tap ? Cut::kByTap : Cut::kByTarget);
}

}  // namespace redpoll::kernels

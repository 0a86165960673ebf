#include "engine/kernels/conv/patches.h"

#include <numeric>

namespace redpoll::kernels {
namespace {

// A chunk's source and target together stay in half of a small L2 cache.
constexpr Index kPatchChunkFloats = 64 * 1024;
// But a product wants enough rows to use each load of a large filter many times over; and far more than that
// would only lengthen the tables.
constexpr Index kMinChunkPixels = 256;
constexpr Index kMaxChunkPixels = 2048;

Index floor_divide(Index a, Index b) { return (a >= 0 ? a : a - b + 1) / b; }

// The range of `i` below `count` for which `start + i * step` is from 0 to below `size`.
Range range_inside(Index start, Index step, Index count, Index size) {
  if (step < 0) return range_inside(size - 1 - start, -step, count, size);
  const Range inside =
      Range{-floor_divide(start, step), floor_divide(size - 1 - start, step) + 1}.within({0, count});
  return inside.empty() ? Range{} : inside;
}

Segment part_of(Segment whole, Range positions, Range taps) {
  whole.count = positions.size();
  whole.target += positions.first * whole.target_step;
  whole.source += positions.first * whole.source_step + taps.first * whole.source_shift;
  whole.taps = taps.size();
  whole.first_tap += taps.first * whole.tap_step;
  if (taps.empty() || positions.empty()) whole.source = whole.source_step = 0;
  return whole;
}

// Leaves out the taps that fall outside the source.
void cut_by_target(const Segment& whole, Index source_size, std::vector<Segment>& out) {
  const auto taps_at = [&](Index n) {
    return range_inside(whole.source + n * whole.source_step, whole.source_shift, whole.taps, source_size);
  };
  for (Index first = 0, end = 0; first < whole.count; first = end) {
    const Range taps = taps_at(first);
    while (end < whole.count && taps_at(end).first == taps.first && taps_at(end).end == taps.end) ++end;
    out.push_back(part_of(whole, {first, end}, taps));
  }
}

// For the image gradient. With a stride, the inputs fall into phases (position modulo stride), each with its
// own taps.
std::vector<Segment> phases_of(const Slide& slide) {
  const Index common = std::gcd(slide.stride, slide.dilation);
  const Index tap_step = slide.stride / common;
  std::vector<Segment> phases;
  for (Index phase = 0; phase < std::min(slide.stride, slide.input); ++phase) {
    phases.push_back({.count = ceil_div(slide.input - phase, slide.stride),
                      .target = phase,
                      .target_step = slide.stride,
                      .source_shift = -slide.dilation / common,
                      .tap_step = tap_step});
  }
  for (Index tap = 0; tap < std::min<Index>(slide.kernel, tap_step); ++tap) {
    const Index seen = tap * slide.dilation - slide.padding;  // what the first output reads
    const Index output = -floor_divide(seen, slide.stride);
    const Index phase = seen + output * slide.stride;
    if (phase >= std::ssize(phases)) continue;
    phases[phase].source = output;
    phases[phase].first_tap = tap;
    phases[phase].taps = ceil_div(slide.kernel - tap, tap_step);
  }
  return phases;
}

}  // namespace

std::vector<Segment> segments_of(const Slide& slide, Direction direction, Cut cut) {
  const Segment forwards{.count = slide.output,
                         .source = -slide.padding,
                         .source_step = slide.stride,
                         .source_shift = slide.dilation,
                         .taps = slide.kernel};
  std::vector<Segment> segments;
  if (cut == Cut::kByTap) {
    for (Index tap = 0; tap < slide.kernel; ++tap) {
      const Range outputs =
          range_inside(tap * slide.dilation - slide.padding, slide.stride, slide.output, slide.input);
      Segment& one = segments.emplace_back(part_of(forwards, outputs, {tap, tap + 1}));
      if (direction == Direction::kForwards) continue;
      std::swap(one.source, one.target);
      std::swap(one.source_step, one.target_step);
    }
  } else if (direction == Direction::kForwards) {
    cut_by_target(forwards, slide.input, segments);
  } else {
    for (const Segment& phase : phases_of(slide)) cut_by_target(phase, slide.output, segments);
  }
  return segments;
}

BlockGrid Patch::taps(const Window& window, const ImageShape& source, Index tap_floats) const {
  // A lone tap's steps mean nothing, and could overflow.
  const auto walk = [](const Segment& segment, Index in_source, Index in_filter) {
    return segment.taps > 1
               ? BlockRun{segment.taps, segment.source_shift * in_source, segment.tap_step * in_filter}
               : BlockRun{segment.taps, 0, 0};
  };
  return {walk(down, source.offset(1, 0), window.width.kernel * tap_floats),
          walk(across, source.channels, tap_floats)};
}

Patches::Patches(const Window& window, Direction direction, Cut cut, Index images, const ImageShape& source,
                 const ImageShape& target)
    : source_floats_(source.floats()), target_floats_(target.floats()) {
  const Index fitting =
      std::min(kPatchChunkFloats / (source_floats_ + target_floats_), kMaxChunkPixels / target.pixels());
  chunk_ = even_block(images, std::max({fitting, kMinChunkPixels / target.pixels(), Index{1}}));
  size_t pixels = 0;
  for_each_patch(window, direction, cut, [&](Patch patch) {
    patch.start = pixels;
    pixels += static_cast<size_t>(chunk_ * patch.pixels());
    if (patch.pixels() > 0) patches_.push_back(patch);
  });
  sources_.reserve(pixels);
  targets_.reserve(pixels);
  for (const auto& [down, across, start] : patches_) {
    for (Index image = 0; image < chunk_; ++image) {
      for (Index row = 0; row < down.count; ++row) {
        const Index from =
            image * source_floats_ + source.offset(down.source + row * down.source_step, across.source);
        const Index to =
            image * target_floats_ + target.offset(down.target + row * down.target_step, across.target);
        for (Index column = 0; column < across.count; ++column) {
          sources_.push_back(static_cast<int32_t>(from + column * across.source_step * source.channels));
          targets_.push_back(static_cast<int32_t>(to + column * across.target_step * target.channels));
        }
      }
    }
  }
}

}  // namespace redpoll::kernels

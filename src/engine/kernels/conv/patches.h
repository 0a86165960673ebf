// Cutting an image into patches: rectangles whose pixels all use the same taps of a window. A 3 x 3 filter
// with padding 1 gives nine: the interior, four edges and four corners. No loop then tests for edges, nothing
// is copied to add a border, and no work is spent on padding.
#pragma once

#include <vector>

#include "engine/kernels/context.h"

namespace redpoll::kernels {

/// Evenly spaced positions along one axis of a target, which all use the same taps. At the `n`th, tap `j`
/// reads the source at `source + n * source_step + j * source_shift`.
struct Segment {
  Index count = 0;
  Index target = 0;
  Index target_step = 1;
  Index source = 0;
  Index source_step = 1;
  Index source_shift = 0;
  Index taps = 0;
  Index first_tap = 0;
  Index tap_step = 1;
};

/// Forwards, the source is the window's input and the target its output.
enum class Direction : uint8_t { kForwards, kBackwards };

enum class Cut : uint8_t {
  kByTarget,  // each position of the target is in one segment, with all its taps
  kByTap,     // each tap is in one segment, with all its positions
};

std::vector<Segment> segments_of(const Slide& slide, Direction direction, Cut cut);

/// The shape of one image, with its channels last.
struct ImageShape {
  Index height;
  Index width;
  Index channels;

  Index pixels() const { return height * width; }
  Index floats() const { return pixels() * channels; }
  Index offset(Index row, Index column) const { return (row * width + column) * channels; }
};

struct Patch {
  Segment down;
  Segment across;
  size_t start = 0;  // of its pixels in the tables

  Index pixels() const { return down.count * across.count; }
  Index first_tap(const Window& window) const {
    return down.first_tap * window.width.kernel + across.first_tap;
  }
  /// The taps' offsets from the first: `a` in the source, and `b` in a filter that has `tap_floats` for each
  /// tap.
  BlockGrid taps(const Window& window, const ImageShape& source, Index tap_floats) const;
};

/// Calls `visit(patch)` for each.
template <class Visitor>
void for_each_patch(const Window& window, Direction direction, Cut cut, Visitor visit) {
  const std::vector<Segment> columns = segments_of(window.width, direction, cut);
  for (const Segment& down : segments_of(window.height, direction, cut)) {
    for (const Segment& across : columns) visit(Patch{down, across});
  }
}

/// The patches of a batch of images, with tables of their pixels' offsets (indirection buffers). The tables
/// cover a chunk of a few images. All patches of a chunk are done before the next chunk, while it is in
/// cache.
class Patches {
 public:
  /// Some pixels of a patch in one chunk.
  struct Visit {
    const Patch& patch;
    size_t start;  // in the tables
    Index pixels;
    Index source;  // where the chunk starts
    Index target;
  };

  Patches(const Window& window, Direction direction, Cut cut, Index images, const ImageShape& source,
          const ImageShape& target);

  Index chunk() const { return chunk_; }
  /// Where each pixel's first tap is in the source, and the pixel itself in the target.
  const int32_t* sources(const Visit& visit) const { return sources_.data() + visit.start; }
  const int32_t* targets(const Visit& visit) const { return targets_.data() + visit.start; }
  Stencil stencil(const Visit& visit, const BlockGrid& taps, Index channels) const {
    return {sources(visit), targets(visit), visit.pixels, taps, channels};
  }

  /// Calls `visit` for this thread's share of each patch's pixels in these images.
  template <class Visitor>
  void for_each(Range images, const Share& share, Visitor visit) const {
    for (Index first = images.first; first < images.end; first += chunk_) {
      for (const Patch& patch : patches_) {
        const Index before = (first - images.first) * patch.pixels();
        const Range pixels =
            share.of(images.size() * patch.pixels()).within({before, before + chunk_ * patch.pixels()});
        if (pixels.empty()) continue;
        visit(Visit{patch, patch.start + static_cast<size_t>(pixels.first - before), pixels.size(),
                    first * source_floats_, first * target_floats_});
      }
    }
  }

 private:
  Index source_floats_;
  Index target_floats_;
  Index chunk_;
  std::vector<Patch> patches_;
  std::vector<int32_t> sources_;
  std::vector<int32_t> targets_;
};

}  // namespace redpoll::kernels

// Cutting an image into patches whose pixels all see through the same taps of a window. No loop then tests
// for edges, nothing is copied to give it a border, and no work is spent on padding.
#pragma once

#include <vector>

#include "engine/kernels/context.h"

namespace redpoll::kernels {

/// Positions along one axis of a target, which all see a source through the same taps. At the `n`th, the
/// `j`th tap sees `source + n * source_step + j * source_shift`.
struct Stretch {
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
  kByTarget,  // each position of the target is in one stretch, with all its taps
  kByTap,     // each tap is in one stretch, with all its positions
};

std::vector<Stretch> stretches_of(const Slide& slide, Direction direction, Cut cut);

/// One image, with its channels last.
struct Picture {
  Index height;
  Index width;
  Index channels;

  Index pixels() const { return height * width; }
  Index floats() const { return pixels() * channels; }
  Index offset(Index row, Index column) const { return (row * width + column) * channels; }
};

struct Patch {
  Stretch down;
  Stretch across;
  size_t start = 0;  // of its pixels in the tables

  Index pixels() const { return down.count * across.count; }
  Index first_tap(const Window& window) const {
    return down.first_tap * window.width.kernel + across.first_tap;
  }
  /// From the first tap, in the source and in a filter that has `tap_floats` for each.
  Grid taps(const Window& window, const Picture& source, Index tap_floats) const;
};

/// Calls `visit(patch)` for each.
template <class Visitor>
void for_each_patch(const Window& window, Direction direction, Cut cut, Visitor visit) {
  const std::vector<Stretch> columns = stretches_of(window.width, direction, cut);
  for (const Stretch& down : stretches_of(window.height, direction, cut)) {
    for (const Stretch& across : columns) visit(Patch{down, across});
  }
}

/// The patches of a batch of images, with tables of their pixels. The tables cover a few images, a chunk,
/// whose patches are all done before the next, while it is in cache.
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

  Patches(const Window& window, Direction direction, Cut cut, Index images, const Picture& source,
          const Picture& target);

  const std::vector<Patch>& all() const { return patches_; }
  Index chunk() const { return chunk_; }
  /// Where each pixel's first tap is in the source, and the pixel itself in the target.
  const int32_t* sources(const Visit& visit) const { return sources_.data() + visit.start; }
  const int32_t* targets(const Visit& visit) const { return targets_.data() + visit.start; }
  Sight sight(const Visit& visit, const Grid& taps, Index channels) const {
    return {sources(visit), targets(visit), visit.pixels, taps, channels};
  }

  /// Over a share of each patch's pixels in these images.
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

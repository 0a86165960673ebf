#include "engine/kernels/reductions/normalizer.h"

#include <cmath>

namespace redpoll::kernels {
namespace {

// The sums of this many vectors of columns hide one another's latency.
constexpr Index kMinVectors = 4;
// Folding more rows, or longer ones, costs more in work for each column than it saves.
constexpr Index kMaxFoldedColumns = 256;
constexpr Index kMinFoldedRows = 16;
// A batch norm sums tens of thousands of rows, and its error reaches every layer below, so it goes in parts.
constexpr Index kMaxPartRows = 2048;
// Parts for threads. Merging one costs as much as reading a few rows.
constexpr Index kMaxSharedParts = 8;
constexpr Index kMinPartRows = 32;

// Arrays in the scratch: means, factors, offsets and slopes; and for each part, two sums and a temporary.
constexpr Index kColumnArrays = 4;
constexpr Index kPartArrays = 3;

}  // namespace

// One [rows, channels] matrix of the input. Sums go down the columns and are then merged by group. Each
// group's coefficients are repeated for its columns, so that the vector loops know nothing of groups.
class Normalizer::Batch {
 public:
  Batch(const Normalizer& of, const Operands& in, Index batch, const KernelContext& context, float* scratch)
      : loops_(*of.loops_),
        context_(context),
        channels_(of.shape_.channels),
        width_(channels_ / of.shape_.groups),
        rows_(of.shape_.rows / of.fold_),
        columns_(channels_ * of.fold_),
        parts_(of.parts_),
        start_(batch * rows_ * columns_),
        epsilon_(of.shape_.epsilon),
        count_(static_cast<float>(of.shape_.rows * width_)),
        in_{in.x + start_, in.scale, in.means + batch * of.shape_.groups,
            in.variances + batch * of.shape_.groups},
        pitch_(round_up(columns_, kLineFloats)),
        means_(scratch),
        factors_(means_ + pitch_),
        offsets_(factors_ + pitch_),
        slopes_(offsets_ + pitch_) {}

  void measure() const {
    for_each_part([&](Index part, Range rows) {
      loops_.column_moments(in_.x + rows.first * columns_, rows.size(), columns_, first_of(part),
                            second_of(part), second_of(part) + pitch_);
    });
    // Merge the moments by Chan's formula: over the parts of each channel, and then over the channels of each
    // group.
    float* __restrict mean = means_;
    float* __restrict squares = factors_;
    float seen = 0;
    std::fill_n(mean, channels_, 0.0F);
    std::fill_n(squares, channels_, 0.0F);
    for_each_partial(
        [&](Index part, const float* __restrict part_mean, const float* __restrict part_squares) {
          const auto rows = static_cast<float>(Share{part, parts_}.of(rows_).size());
          const float share = rows / (seen + rows);
          for (Index c = 0; c < channels_; ++c) {
            const float apart = part_mean[c] - mean[c];
            mean[c] += apart * share;
            squares[c] += part_squares[c] + apart * (apart * (share * seen));
          }
          seen += rows;
        });
    if (width_ == 1) {
      std::copy_n(mean, channels_, in_.means);
      for (Index c = 0; c < channels_; ++c) in_.variances[c] = squares[c] / count_;
      return;
    }
    for (Index first = 0, group = 0; first < channels_; first += width_, ++group) {
      double centre = 0;
      double total = 0;
      for (Index c = first; c < first + width_; ++c) centre += mean[c];
      centre /= static_cast<double>(width_);
      for (Index c = first; c < first + width_; ++c)
        total += squares[c] + seen * (mean[c] - centre) * (mean[c] - centre);
      in_.means[group] = static_cast<float>(centre);
      in_.variances[group] = static_cast<float>(total / count_);
    }
  }

  void standardize(const float* shift, float* y, Epilogue epilogue) const {
    spread_statistics();
    std::copy_n(shift, channels_, offsets_);
    for (Index c = 0; c < channels_ && epilogue.bias != nullptr; ++c) offsets_[c] += epilogue.bias[c];
    epilogue.bias = nullptr;
    repeat(offsets_);
    for_each_share([&](const ColumnNorm& rows, Index offset) {
      loops_.standardize(rows, y + offset, advanced(epilogue, offset, 0));
    });
  }

  // Adds to the gradients of the scale and the shift.
  void differentiate(const float* gradient, const NormalizationGradients& out) const {
    spread_statistics();
    for_each_part([&](Index part, Range rows) {
      loops_.column_gradient_sums(rows_at(rows), gradient + start_ + rows.first * columns_, first_of(part),
                                  second_of(part));
    });
    float* __restrict sums = first_of(0);
    float* __restrict dots = second_of(0);
    for_each_partial([&](Index /*part*/, const float* part_sums, const float* part_dots) {
      if (part_sums == first_of(0)) return;
      for (Index c = 0; c < channels_; ++c) sums[c] += part_sums[c];
      for (Index c = 0; c < channels_; ++c) dots[c] += part_dots[c];
    });
    const float* inverses = slopes_;
    for (Index c = 0; c < channels_; ++c) out.scale[c] += inverses[c] * dots[c];
    for (Index c = 0; c < channels_; ++c) out.shift[c] += sums[c];
    width_ == 1 ? correct_channels(sums, dots) : correct_groups(sums, dots);
    repeat(offsets_);
    repeat(slopes_);
    for_each_share([&](const ColumnNorm& rows, Index offset) {
      loops_.standardize_gradient(rows, gradient + offset, out.x + offset);
    });
  }

 private:
  float* first_of(Index part) const { return means_ + (kColumnArrays + kPartArrays * part) * pitch_; }
  float* second_of(Index part) const { return first_of(part) + pitch_; }

  ColumnNorm rows_at(Range rows) const {
    return {in_.x + rows.first * columns_, rows.size(), columns_, means_, factors_, offsets_, slopes_};
  }

  template <class Visitor>
  void for_each_part(Visitor visit) const {
    context_.split(parts_ * kMinShareCost, [&](const Share& share) {
      const Range parts = share.of(parts_);
      // Backwards: the last rows are still in cache from their producer, and the first will then be for the
      // next pass.
      for (Index part = parts.end; part-- > parts.first;) visit(part, Share{part, parts_}.of(rows_));
    });
  }

  // Calls `visit(part, first, second)` with each part's two sums by channel, once for each of the folded
  // rows.
  template <class Visitor>
  void for_each_partial(Visitor visit) const {
    for (Index part = 0; part < parts_; ++part) {
      for (Index column = 0; column < columns_; column += channels_)
        visit(part, first_of(part) + column, second_of(part) + column);
    }
  }

  template <class Visitor>
  void for_each_share(Visitor visit) const {
    context_.split(rows_ * columns_, [&](const Share& share) {
      const Range rows = share.of(rows_);
      visit(rows_at(rows), start_ + rows.first * columns_);
    });
  }

  void repeat(float* values) const {
    if (columns_ > channels_)
      loops_.copy(values, {columns_ / channels_ - 1, channels_, {0, 1}}, values + channels_, {channels_, 1});
  }

  // Leaves the inverse deviations in `slopes_`.
  void spread_statistics() const {
    float* __restrict inverses = slopes_;
    if (width_ == 1) {
      std::copy_n(in_.means, channels_, means_);
      for (Index c = 0; c < channels_; ++c) inverses[c] = 1 / std::sqrt(in_.variances[c] + epsilon_);
    }
    for (Index first = 0, group = 0; first < channels_ && width_ > 1; first += width_, ++group) {
      std::fill_n(means_ + first, width_, in_.means[group]);
      std::fill_n(inverses + first, width_, 1 / std::sqrt(in_.variances[group] + epsilon_));
    }
    for (Index c = 0; c < channels_; ++c) factors_[c] = inverses[c] * in_.scale[c];
    repeat(means_);
    repeat(factors_);
  }

  // An error in the slopes and offsets is the same in every row, and would add up where the gradient should
  // sum to zero. So these two work in double.
  void correct_channels(const float* __restrict sums, const float* __restrict dots) const {
    const double share = -1.0 / count_;
    float* __restrict slopes = slopes_;
    float* __restrict offsets = offsets_;
    for (Index c = 0; c < channels_; ++c) {
      const double factor = factors_[c] * share;
      slopes[c] = static_cast<float>(factor * dots[c] * slopes[c] * slopes[c]);
      offsets[c] = static_cast<float>(factor * sums[c]);
    }
  }

  void correct_groups(const float* sums, const float* dots) const {
    for (Index first = 0; first < channels_; first += width_) {
      double slope = 0;
      double offset = 0;
      for (Index c = first; c < first + width_; ++c) {
        slope -= static_cast<double>(factors_[c]) * dots[c];
        offset -= static_cast<double>(factors_[c]) * sums[c];
      }
      std::fill_n(slopes_ + first, width_,
                  static_cast<float>(slope * slopes_[first] * slopes_[first] / count_));
      std::fill_n(offsets_ + first, width_, static_cast<float>(offset / count_));
    }
  }

  const Loops& loops_;
  const KernelContext& context_;
  Index channels_;
  Index width_;  // of a group
  Index rows_;   // these two as folded
  Index columns_;
  Index parts_;
  Index start_;
  float epsilon_;
  float count_;  // of the values in a group
  Operands in_;
  // One value for each column. The arrays of each part follow them in the scratch.
  Index pitch_;
  float* means_;
  float* factors_;
  float* offsets_;
  float* slopes_;
};

Normalizer::Normalizer(const Loops& loops, const NormShape& shape)
    : loops_(&loops), shape_(shape), sums_(loops, 2 * shape.channels, shape.batches, 2 * cost()) {
  const auto is_awkward = [&](Index columns) {
    return columns % loops.lanes != 0 || columns < kMinVectors * loops.lanes;
  };
  while (is_awkward(fold_ * shape.channels) && 2 * fold_ * shape.channels <= kMaxFoldedColumns &&
         shape.rows % (2 * fold_) == 0 && shape.rows >= 2 * fold_ * kMinFoldedRows) {
    fold_ *= 2;
  }
  const Index rows = shape.rows / fold_;
  const Index shared =
      shape.batches > 1 ? 1 : std::min({kMaxSharedParts, rows / kMinPartRows, cost() / kMinShareCost});
  while (2 * parts_ <= shared || parts_ * kMaxPartRows < rows) parts_ *= 2;
}

Index Normalizer::batch_scratch() const {
  return is_layer_norm()
             ? 0
             : (kColumnArrays + kPartArrays * parts_) * round_up(fold_ * shape_.channels, kLineFloats);
}

// A thread's own scratch serves the batch that it works on. The gradients of the scale and the shift are
// summed in the shared scratch.
Scratch Normalizer::scratch() const {
  return sums_.scratch({round_up(2 * shape_.channels, kLineFloats), batch_scratch()});
}

LayerNorm Normalizer::rows_of(const Operands& in, Range rows) const {
  return {in.x + rows.first * shape_.channels,
          rows.size(),
          shape_.channels,
          in.scale,
          shape_.epsilon,
          in.means + rows.first,
          in.variances + rows.first,
          shape_.centres};
}

void Normalizer::normalize(const Operands& in, Statistics statistics, const float* shift, float* y,
                           const Epilogue& epilogue, const KernelContext& context) const {
  const KernelContext alone(nullptr, context.shared(), {});
  context.split(shape_.batches > 1 ? 2 * cost() : 0, [&](const Share& share) {
    const Range batches = share.of(shape_.batches);
    if (is_layer_norm()) {
      const Index start = batches.first * shape_.channels;
      return loops_->layer_norm(rows_of(in, batches), shift, y + start, advanced(epilogue, start, 0));
    }
    for (Index index = batches.first; index < batches.end; ++index) {
      const Batch batch(*this, in, index, shape_.batches > 1 ? alone : context, share.scratch);
      if (statistics == Statistics::kMeasure) batch.measure();
      batch.standardize(shift, y, epilogue);
    }
  });
}

void Normalizer::measure(const Operands& in, const KernelContext& context) const {
  Batch(*this, in, 0, context, context.alone().scratch).measure();
}

void Normalizer::differentiate(const Operands& in, const float* gradient, const NormalizationGradients& out,
                               const KernelContext& context) const {
  const Index channels = shape_.channels;
  const KernelContext alone(nullptr, context.shared(), {});
  float* totals = context.shared();
  sums_(context, totals + round_up(2 * channels, kLineFloats), totals, [&](const Share& share, float* sums) {
    const Range batches = share.of(shape_.batches);
    if (is_layer_norm()) {
      const Index start = batches.first * channels;
      return loops_->layer_norm_gradient(rows_of(in, batches), gradient + start,
                                         {out.x + start, sums, sums + channels});
    }
    for (Index index = batches.first; index < batches.end; ++index)
      Batch(*this, in, index, shape_.batches > 1 ? alone : context, share.scratch)
          .differentiate(gradient, {out.x, sums, sums + channels});
  });
  std::copy_n(totals, channels, out.scale);
  std::copy_n(totals + channels, channels, out.shift);
}

}  // namespace redpoll::kernels

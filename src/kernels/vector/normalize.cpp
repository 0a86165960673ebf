// Normalisation and its gradient. The variance is of centred values, since the shortcut through the mean of
// squares cancels when the mean is large.
#include "kernels/vector/columns.h"
#include "kernels/vector/entry_points.h"
#include "kernels/vector/epilogue.h"

namespace redpoll::kernels::RP_ISA {
namespace {

HWY_INLINE void fill(float* out, float value, Index count) {
  for_each_vector(count, [&](Index i, auto lanes) RP_INLINE { lanes.store(splat(value), out + i); });
}

HWY_INLINE float inverse_deviation(const Normalization& norm, Index statistic) {
  return 1 / __builtin_sqrtf(norm.variance[statistic] + norm.epsilon);
}

// Each batch is a single row and a single group, so its statistics are plain numbers.
bool is_layer_norm(const Normalization& norm) { return norm.rows == 1 && norm.groups == 1; }

void normalize_row(const Normalization& norm, Index batch, const float* shift, float* y,
                   const Epilogue& epilogue) {
  const Index start = batch * norm.channels;
  const float* x = norm.x + start;
  const auto count = static_cast<float>(norm.channels);
  norm.mean[batch] = sum_over(norm.channels, [&](Index c) RP_INLINE { return load(x + c); }) / count;
  const Vector mean = splat(norm.mean[batch]);
  const auto square = [&](Index c) RP_INLINE { return (load(x + c) - mean) * (load(x + c) - mean); };
  norm.variance[batch] = sum_over(norm.channels, square) / count;
  const Vector inverse = splat(inverse_deviation(norm, batch));
  for_each_vector(norm.channels, [&](Index c, auto lanes) RP_INLINE {
    const Vector value = hn::MulAdd((load(x + c) - mean) * inverse, load(norm.scale + c), load(shift + c));
    lanes.store(finish(epilogue, value, start + c, c), y + start + c);
  });
}

void differentiate_row(const Normalization& norm, Index batch, const float* gradient,
                       const NormalizationGradients& out) {
  const Index start = batch * norm.channels;
  const Vector mean = splat(norm.mean[batch]);
  const Vector inverse = splat(inverse_deviation(norm, batch));
  const auto standard = [&](Index c) RP_INLINE { return (load(norm.x + start + c) - mean) * inverse; };
  const auto scaled = [&](Index c) RP_INLINE { return load(gradient + start + c) * load(norm.scale + c); };
  const auto aligned = [&](Index c) RP_INLINE { return scaled(c) * standard(c); };
  const auto count = static_cast<float>(norm.channels);
  const Vector mean_scaled = splat(sum_over(norm.channels, scaled) / count);
  const Vector mean_aligned = splat(sum_over(norm.channels, aligned) / count);
  for_each_vector(norm.channels, [&](Index c, auto lanes) RP_INLINE {
    const Vector g = load(gradient + start + c);
    const Vector z = standard(c);
    lanes.store(inverse * hn::NegMulAdd(z, mean_aligned, scaled(c) - mean_scaled), out.x + start + c);
    lanes.store(hn::MulAdd(g, z, load(out.scale + c)), out.scale + c);
    lanes.store(g + load(out.shift + c), out.shift + c);
  });
}

// One batch of rows. Sums go down the columns and are then pooled by group; what each group needs is spread
// over its channels again, so that the sweeps over the data know nothing of groups.
class Batch {
 public:
  Batch(const Normalization& norm, Index batch)
      : norm_(norm),
        channels_(norm.channels),
        width_(norm.channels / norm.groups),
        start_(batch * norm.rows * norm.channels),
        first_statistic_(batch * norm.groups),
        count_(static_cast<float>(norm.rows * width_)),
        means_(norm.scratch),
        factors_(means_ + channels_),
        sums_(factors_ + channels_),
        aligned_sums_(sums_ + channels_),
        slopes_(aligned_sums_ + channels_),
        offsets_(slopes_ + channels_),
        part_(offsets_ + channels_) {}

  void normalize(const float* shift, float* y, const Epilogue& epilogue) const {
    sum_columns(sums_, [&](Index place, Index /*c*/) RP_INLINE { return load(norm_.x + place); });
    average_groups(norm_.mean + first_statistic_);
    spread_means();
    sum_columns(sums_, [&](Index place, Index c) RP_INLINE { return centred(place, c) * centred(place, c); });
    average_groups(norm_.variance + first_statistic_);
    for_each_group([&](Index group, Index first, Index end) {
      const float inverse = inverse_deviation(norm_, first_statistic_ + group);
      for (Index c = first; c < end; ++c) factors_[c] = inverse * norm_.scale[c];
    });
    sweep(y, [&](Index place, Index c) RP_INLINE {
      return finish(epilogue, hn::MulAdd(centred(place, c), load(factors_ + c), load(shift + c)), place, c);
    });
  }

  void differentiate(const float* gradient, const NormalizationGradients& out) const {
    spread_means();
    sum_columns(sums_, [&](Index place, Index /*c*/) RP_INLINE { return load(gradient + place); });
    sum_columns(aligned_sums_,
                [&](Index place, Index c) RP_INLINE { return load(gradient + place) * centred(place, c); });
    for_each_group([&](Index group, Index first, Index end) {
      const float inverse = inverse_deviation(norm_, first_statistic_ + group);
      // An error in these is the same in every row, and would add up where the gradient should sum to zero.
      double scaled = 0;
      double aligned = 0;
      for (Index c = first; c < end; ++c) {
        factors_[c] = inverse * norm_.scale[c];
        scaled += static_cast<double>(factors_[c]) * sums_[c];
        aligned += static_cast<double>(factors_[c]) * aligned_sums_[c];
        out.scale[c] += inverse * aligned_sums_[c];
        out.shift[c] += sums_[c];
      }
      for (Index c = first; c < end; ++c) {
        slopes_[c] = static_cast<float>(-aligned * inverse * inverse / count_);
        offsets_[c] = static_cast<float>(-scaled / count_);
      }
    });
    sweep(out.x, [&](Index place, Index c) RP_INLINE {
      const Vector correction = hn::MulAdd(centred(place, c), load(slopes_ + c), load(offsets_ + c));
      return hn::MulAdd(load(gradient + place), load(factors_ + c), correction);
    });
  }

 private:
  HWY_INLINE Vector centred(Index place, Index c) const { return load(norm_.x + place) - load(means_ + c); }

  template <class Visitor>
  HWY_INLINE void for_each_group(Visitor visit) const {
    for (Index group = 0; group < norm_.groups; ++group) visit(group, group * width_, (group + 1) * width_);
  }

  // A batch norm sums tens of thousands of rows, and its error reaches every layer below, so it goes in
  // parts.
  template <class Term>
  HWY_INLINE void sum_columns(float* out, Term term) const {
    constexpr Index kPart = 2048;
    fill(out, 0, channels_);
    for (Index first = 0; first < norm_.rows; first += kPart) {
      const Index start = start_ + first * channels_;
      fill(part_, 0, channels_);
      reduce_columns<Adding>(smaller(kPart, norm_.rows - first), channels_, part_,
                             [&](Index row, Index c)
                                 RP_INLINE { return term(start + row * channels_ + c, c); });
      for_each_vector(channels_, [&](Index c, auto lanes)
                                     RP_INLINE { lanes.store(load(out + c) + load(part_ + c), out + c); });
    }
  }

  template <class Formula>
  HWY_INLINE void sweep(float* out, Formula formula) const {
    for (Index row = 0, place = start_; row < norm_.rows; ++row, place += channels_) {
      for_each_vector(channels_, [&](Index c, auto lanes)
                                     RP_INLINE { lanes.store(formula(place + c, c), out + place + c); });
    }
  }

  HWY_INLINE void average_groups(float* out) const {
    for_each_group([&](Index group, Index first, Index end) {
      float total = 0;
      for (Index c = first; c < end; ++c) total += sums_[c];
      out[group] = total / count_;
    });
  }

  HWY_INLINE void spread_means() const {
    for_each_group([&](Index group, Index first, Index end) {
      for (Index c = first; c < end; ++c) means_[c] = norm_.mean[first_statistic_ + group];
    });
  }

  Normalization norm_;
  Index channels_;
  Index width_;  // of a group
  Index start_;
  Index first_statistic_;
  float count_;  // of the values in a group
  // One value per channel each; together they are the scratch.
  float* means_;
  float* factors_;
  float* sums_;
  float* aligned_sums_;
  float* slopes_;
  float* offsets_;
  float* part_;
};

}  // namespace

void normalize(const Normalization& norm, const float* shift, float* y, const Epilogue& epilogue) {
  const Epilogue own = epilogue;  // no store can alias it, so its flags stay in registers
  for (Index batch = 0; batch < norm.batches; ++batch) {
    if (is_layer_norm(norm)) {
      normalize_row(norm, batch, shift, y, own);
    } else {
      Batch(norm, batch).normalize(shift, y, own);
    }
  }
}

void normalize_gradient(const Normalization& norm, const float* gradient, const NormalizationGradients& out) {
  fill(out.scale, 0, norm.channels);
  fill(out.shift, 0, norm.channels);
  for (Index batch = 0; batch < norm.batches; ++batch) {
    if (is_layer_norm(norm)) {
      differentiate_row(norm, batch, gradient, out);
    } else {
      Batch(norm, batch).differentiate(gradient, out);
    }
  }
}

}  // namespace redpoll::kernels::RP_ISA

// Softmax, alone and within cross-entropy and attention. Each stage goes over a block of rows before the
// next, since within one short row every stage would wait for the last.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/math.h"

namespace redpoll::kernels::RP_ISA {
namespace {

constexpr Index kBlockFloats = 2048;  // well within the L1 cache

// Calls `visit(first, end)` for each block of rows.
template <class Visitor>
HWY_INLINE void for_each_block(Index rows, Index columns, Visitor visit) {
  const Index block = kBlockFloats / columns + 1;
  for (Index first = 0; first < rows; first += block) visit(first, smaller(first + block, rows));
}

template <class Formula>
HWY_INLINE void write(float* out, Index count, Formula formula) {
  for_each_vector(count, [&](Index i, auto lanes) RP_INLINE { lanes.store(formula(i), out + i); });
}

// Subtracts the row's maximum from its scores. The maximum may miss a NaN, which reaches the sum all the
// same.
template <class Score>
HWY_INLINE void subtract_maximum(float* out, Index count, Score score) {
  Vector top = splat(-kInfinity);
  for_each_vector(count,
                  [&](Index i, auto lanes) RP_INLINE { top = hn::Max(lanes.or_else(score(i), top), top); });
  top = hn::MaxOfLanes(kTag, top);
  write(out, count, [&](Index i) RP_INLINE { return score(i) - top; });
}

HWY_NOINLINE void subtract_maxima(const float* x, Index rows, Index columns, float* y) {
  for (Index row = 0; row < rows; ++row, x += columns, y += columns)
    subtract_maximum(y, columns, [&](Index i) RP_INLINE { return load(x + i); });
}

HWY_NOINLINE void exponentiate(float* x, Index count) {
  write(x, count, [&](Index i) RP_INLINE { return exp_of_negative(load(x + i)); });
}

// Scales a row so that it sums to `total`, and returns its sum before.
HWY_INLINE float scale_to(float total, float* x, Index count) {
  const float sum = sum_over(count, [&](Index i) RP_INLINE { return load(x + i); });
  const Vector share = splat(total / sum);
  write(x, count, [&](Index i) RP_INLINE { return load(x + i) * share; });
  return sum;
}

HWY_NOINLINE void to_probabilities(float* shifted, Index rows, Index columns) {
  exponentiate(shifted, rows * columns);
  for (Index row = 0; row < rows; ++row) scale_to(1, shifted + row * columns, columns);
}

HWY_INLINE Vector read(const MaskView& mask, Index row, Index column, float absent) {
  if (mask.data == nullptr) return splat(absent);
  const float* start = mask.data + row * mask.strides.row;
  return mask.strides.column != 0 ? load(start + column) : splat(*start);
}

HWY_NOINLINE void apply_keep(const AttentionSoftmax& scoring, const float* x, float* out) {
  const AttentionSoftmax w = scoring;
  for (Index row = 0; row < w.rows; ++row, x += w.columns, out += w.columns)
    write(out, w.columns, [&](Index i) RP_INLINE { return load(x + i) * read(w.keep, row, i, 1); });
}

}  // namespace

void softmax(const float* x, Index rows, Index columns, bool take_log, float* y) {
  for_each_block(rows, columns, [&](Index first, Index end) {
    subtract_maxima(x + first * columns, end - first, columns, y + first * columns);
    if (!take_log) return to_probabilities(y + first * columns, end - first, columns);
    for (float* row = y + first * columns; row < y + end * columns; row += columns) {
      const Vector log_total =
          log(splat(sum_over(columns, [&](Index i) RP_INLINE { return exp_of_negative(load(row + i)); })));
      write(row, columns, [&](Index i) RP_INLINE { return load(row + i) - log_total; });
    }
  });
}

void log_likelihood(const float* x, const int64_t* labels, Index rows, Index columns, float* picked,
                    float* derivative) {
  for_each_block(rows, columns, [&](Index first, Index end) {
    subtract_maxima(x + first * columns, end - first, columns, derivative + first * columns);
    for (Index row = first; row < end; ++row) picked[row] = derivative[row * columns + labels[row]];
    exponentiate(derivative + first * columns, (end - first) * columns);
    for (Index row = first; row < end; ++row)
      picked[row] -= hn::GetLane(log(splat(scale_to(-1, derivative + row * columns, columns))));
    for (Index row = first; row < end; ++row) derivative[row * columns + labels[row]] += 1;
  });
}

float exponentiate_piece(float* x, Index count, float* top) {
  Vector largest = splat(*top);
  for_each_vector(count, [&](Index i, auto lanes)
                             RP_INLINE { largest = hn::Max(lanes.or_else(load(x + i), largest), largest); });
  largest = hn::MaxOfLanes(kTag, largest);
  *top = hn::GetLane(largest);
  Vector total = zero();
  for_each_vector(count, [&](Index i, auto lanes) RP_INLINE {
    const Vector one = exp_of_negative(load(x + i) - largest);
    lanes.store(one, x + i);
    total = total + lanes.or_else(one, zero());
  });
  return sum_of_lanes(total);
}

void attention_softmax(const AttentionSoftmax& scoring, float* scores) {
  const AttentionSoftmax w = scoring;  // a copy that no store can alias
  for_each_block(w.rows, w.columns, [&](Index first, Index end) {
    for (Index row = first; row < end; ++row) {
      float* x = scores + row * w.columns;
      subtract_maximum(x, w.columns, [&](Index i) RP_INLINE {
        return hn::MulAdd(load(x + i), splat(w.scale), read(w.bias, row, i, 0));
      });
    }
    to_probabilities(scores + first * w.columns, end - first, w.columns);
  });
  if (w.keep.data != nullptr) apply_keep(w, scores, w.kept);
}

void attention_softmax_gradient(const AttentionSoftmax& scoring, const float* probabilities,
                                float* gradient) {
  const AttentionSoftmax w = scoring;
  if (w.keep.data != nullptr) {
    apply_keep(w, probabilities, w.kept);
    apply_keep(w, gradient, gradient);
  }
  for (Index row = 0; row < w.rows; ++row, probabilities += w.columns, gradient += w.columns) {
    const Vector expected = splat(
        sum_over(w.columns, [&](Index i) RP_INLINE { return load(gradient + i) * load(probabilities + i); }));
    write(gradient, w.columns, [&](Index i) RP_INLINE {
      return load(probabilities + i) * (load(gradient + i) - expected) * splat(w.scale);
    });
  }
}

}  // namespace redpoll::kernels::RP_ISA

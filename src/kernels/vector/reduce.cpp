// Sums, maxima and softmax.
#include "kernels/vector/columns.h"
#include "kernels/vector/entry_points.h"
#include "kernels/vector/math.h"

namespace redpoll::kernels::RP_ISA {
namespace {

// In every lane.
HWY_INLINE Vector maximum_of(const float* x, Index count) {
  Vector best = splat(-kInfinity);
  for_each_vector(
      count, [&](Index i, auto lanes) RP_INLINE { best = maximum(best, lanes.or_else(load(x + i), best)); });
  return hn::AllFalse(kTag, hn::IsNaN(best)) ? hn::MaxOfLanes(kTag, best) : splat(__builtin_nanf(""));
}

// Writes exp(x - top), and returns its sum in every lane.
HWY_INLINE Vector exponentiate(const float* x, Vector top, Index count, float* out) {
  for_each_vector(count,
                  [&](Index i, auto lanes) RP_INLINE { lanes.store(exp(load(x + i) - top), out + i); });
  return splat(sum_over(count, [&](Index i) RP_INLINE { return load(out + i); }));
}

}  // namespace

void reduce_each_row(Reduction kind, const float* x, const Matrix& layout, float* out, Index out_stride) {
  for (Index row = 0; row < layout.rows; ++row, x += layout.strides.row, out += out_stride) {
    if (kind == Reduction::kSum) {
      *out += sum_over(layout.columns, [&](Index i) RP_INLINE { return load(x + i); });
    } else {
      *out = hn::GetLane(maximum(splat(*out), maximum_of(x, layout.columns)));
    }
  }
}

void reduce_each_column(Reduction kind, const float* x, const Matrix& layout, float* out) {
  const Index stride = layout.strides.row;
  const auto element = [&](Index row, Index column) RP_INLINE { return load(x + row * stride + column); };
  if (kind == Reduction::kSum) {
    reduce_columns<Adding>(layout.rows, layout.columns, out, element);
  } else {
    reduce_columns<Maximizing>(layout.rows, layout.columns, out, element);
  }
}

void softmax(const float* x, Index rows, Index columns, bool take_log, float* y) {
  for (Index row = 0; row < rows; ++row, x += columns, y += columns) {
    const Vector top = maximum_of(x, columns);
    const Vector total = exponentiate(x, top, columns, y);
    if (take_log) {
      const Vector log_total = log(total);
      for_each_vector(
          columns, [&](Index i, auto lanes) RP_INLINE { lanes.store(load(x + i) - top - log_total, y + i); });
    } else {
      const Vector share = splat(1) / total;
      for_each_vector(columns,
                      [&](Index i, auto lanes) RP_INLINE { lanes.store(load(y + i) * share, y + i); });
    }
  }
}

void log_likelihood(const float* x, const int64_t* labels, Index rows, Index columns, float* picked,
                    float* derivative) {
  for (Index row = 0; row < rows; ++row, x += columns, derivative += columns) {
    const Vector top = maximum_of(x, columns);
    const Vector total = exponentiate(x, top, columns, derivative);
    const Vector share = splat(-1) / total;
    for_each_vector(columns, [&](Index i, auto lanes)
                                 RP_INLINE { lanes.store(load(derivative + i) * share, derivative + i); });
    derivative[labels[row]] += 1;
    picked[row] = hn::GetLane(splat(x[labels[row]]) - top - log(total));
  }
}

}  // namespace redpoll::kernels::RP_ISA

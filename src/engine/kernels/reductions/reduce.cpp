#include "engine/kernels/reductions/reduce.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "engine/kernels/elementwise/integers.h"

namespace redpoll::kernels {
namespace {

// A total order, with NaN last.
template <class T>
bool precedes(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) return !std::isnan(a) && !(a >= b);
  return a < b;
}

template <class T>
T identity(Reduction kind) {
  using Limits = std::numeric_limits<T>;
  if (kind != Reduction::kMaximum) return kind == Reduction::kSum ? 0 : 1;
  return Limits::has_infinity ? -Limits::infinity() : Limits::min();
}

template <class T>
T combine(Reduction kind, T a, T b) {
  if (kind == Reduction::kMaximum) return precedes(a, b) ? b : a;
  if constexpr (std::is_integral_v<T>) {
    return apply(kind == Reduction::kSum ? Function::kAdd : Function::kMultiply, a, b);
  }
  return kind == Reduction::kSum ? a + b : a * b;
}

}  // namespace

Reduce::Reduce(const Loops& loops, Reduction kind, const Layout& input, const Layout& output)
    : loops_(&loops), kind_(kind), integer_(input.is_integer()), output_count_(element_count(output.shape)) {
  LoopNest nest = LoopNest::over(input.shape, {input.strides, output.strides}, order_of(input.strides));
  const LoopNest::Loop columns = nest.take_innermost();
  // If the columns are not reduced, the vector loop sums down the rows, so those must be a reduced axis.
  const bool pairs = columns.strides[1] == 0 || (!nest.sizes.empty() && nest.strides[1].back() == 0);
  const LoopNest::Loop rows = pairs ? nest.take_innermost() : LoopNest::Loop{1, {0, 0}};
  nest_ = {std::move(nest), rows, columns};
  sums_ = nest_.sums_into(loops, 1, output_count_, nest_.count());
}

template <class T>
void Reduce::scalar_loop(const T* input, T* output) const {
  std::fill_n(output, output_count_, identity<T>(kind_));
  const Strided from = nest_.strides_of(0);
  const Strided to = nest_.strides_of(1);
  nest_.for_each<2>({}, [&](const auto& start_of, Index rows, Index columns) {
    for (Index row = 0; row < rows; ++row) {
      for (Index column = 0; column < columns; ++column) {
        T& total = output[start_of(1) + row * to.row + column * to.column];
        total = combine(kind_, total, input[start_of(0) + row * from.row + column * from.column]);
      }
    }
  });
}

void Reduce::by_vectors(const float* input, float* output, const Share& share) const {
  const Strided to = nest_.strides_of(1);
  nest_.for_each<2>(share, [&](const auto& start_of, Index rows, Index columns) {
    const Matrix matrix{rows, columns, nest_.strides_of(0)};
    if (to.column == 0) {
      loops_->reduce_each_row(kind_, input + start_of(0), matrix, output + start_of(1), to.row);
    } else {
      loops_->reduce_each_column(kind_, input + start_of(0), matrix, output + start_of(1));
    }
  });
}

void Reduce::operator()(const void* input, void* output, const KernelContext& context) const {
  if (integer_) return scalar_loop(static_cast<const int64_t*>(input), static_cast<int64_t*>(output));
  const auto* x = static_cast<const float*>(input);
  auto* out = static_cast<float*>(output);
  if (kind_ == Reduction::kProduct || nest_.columns.strides[0] != 1 || nest_.columns.strides[1] > 1)
    return scalar_loop(x, out);
  if (kind_ == Reduction::kSum)
    return sums_(context, context.shared(), out,
                 [&](const Share& share, float* sums) { by_vectors(x, sums, share); });
  std::fill_n(out, output_count_, identity<float>(kind_));
  by_vectors(x, out, {});
}

template <class T>
void scan_rows(Reduction kind, bool reverse, const T* x, Index rows, Index columns, T* out) {
  using Wide = std::conditional_t<std::is_integral_v<T>, T, double>;  // as PyTorch
  for (Index row = 0; row < rows; ++row, x += columns, out += columns) {
    Wide total = identity<Wide>(kind);
    for (Index iteration = 0; iteration < columns; ++iteration) {
      const Index column = reverse ? columns - 1 - iteration : iteration;
      total = combine<Wide>(kind, total, x[column]);
      out[column] = static_cast<T>(total);
    }
  }
}

template <class T>
void argmax_rows(const T* x, Index rows, Index columns, int64_t* out) {
  for (Index row = 0; row < rows; ++row, x += columns)
    out[row] = std::max_element(x, x + columns, precedes<T>) - x;
}

template <class T>
void argsort_rows(bool descending, const T* x, Index rows, Index columns, int64_t* out) {
  for (Index row = 0; row < rows; ++row, x += columns, out += columns) {
    std::iota(out, out + columns, 0);
    // Ties go by index, which makes it stable without the memory that std::stable_sort allocates.
    std::sort(out, out + columns, [&](int64_t a, int64_t b) {
      if (precedes(x[a], x[b])) return !descending;
      return precedes(x[b], x[a]) ? descending : a < b;
    });
  }
}

template void scan_rows(Reduction, bool, const float*, Index, Index, float*);
template void scan_rows(Reduction, bool, const int64_t*, Index, Index, int64_t*);
template void argmax_rows(const float*, Index, Index, int64_t*);
template void argmax_rows(const int64_t*, Index, Index, int64_t*);
template void argsort_rows(bool, const float*, Index, Index, int64_t*);
template void argsort_rows(bool, const int64_t*, Index, Index, int64_t*);

}  // namespace redpoll::kernels

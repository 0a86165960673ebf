// Norms and distances.
#include <cmath>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

Value norm(const Call& c, double order) {
  const Value x = c.floats("self");
  const Axes axes = c.axes("dim", x);
  return keep_or_drop(c, vector_norm(x, order, axes), axes);
}

// The norm of order 1 or infinity is the extreme sum of a column or of a row.
Value matrix_norm(const Call& c, Shape pair) {
  const Value x = c.floats("self");
  if (pair.empty()) pair = {-2, -1};
  require(pair.size() == 2, "a matrix has two axes, not ", pair);
  const int64_t rows = wrap_axis(pair[0], x.rank());
  const int64_t columns = wrap_axis(pair[1], x.rank());
  require(rows != columns, "argument 'dim' repeats an axis");
  const Axes axes = {std::min(rows, columns), std::max(rows, columns)};
  const double order = c.real("ord");
  if (std::abs(order) != 1 && !std::isinf(order))
    refuse_unsupported("a matrix norm that needs singular values");
  if (x.count() == 0) return keep_or_drop(c, sum(x, axes), axes);
  const Value sums = sum(abs(x), {std::isinf(order) ? columns : rows});
  return keep_or_drop(c, order > 0 ? largest(sums, axes) : smallest(sums, axes), axes);
}

Value frobenius_norm(const Call& c) {
  if (c.string("ord", "fro") != "fro") refuse_unsupported("a matrix norm that needs singular values");
  const Value x = c.floats("self");
  const Axes axes = c.has("dim") ? c.axes("dim", x) : Axes{wrap_axis(-2, x.rank()), x.rank() - 1};
  return keep_or_drop(c, vector_norm(x, 2, axes), axes);
}

Value vector_or_matrix_norm(const Call& c) {
  const size_t count = c.has("dim") ? c.integers("dim").size() : c.tensor("self").shape().size();
  return count == 2 && c.has("ord") ? matrix_norm(c, c.integers("dim")) : norm(c, c.real("ord", 2));
}

Value cosine_similarity(const Call& c) {
  const Shape shape = broadcast_shapes(c.tensor("x1").shape(), c.tensor("x2").shape());
  const int64_t axis = c.integer("dim", 1);
  const auto unit = [&](std::string_view name) {
    const Value x = at_least_vector(broadcast_to(c.floats(name), shape));
    const Value length = vector_norm(x, 2, {axis});
    return x / with_gradient_of(length, maximum(length, c.real("eps", 1e-8)));
  };
  const Value first = unit("x1");
  return squeeze(sum(first * unit("x2"), {axis}), axis);
}

Value pairwise_distance(const Call& c) {
  const Value gap = c.floats("x1") - c.floats("x2") + c.real("eps", 1e-6);
  const Axes last = gap.rank() == 0 ? Axes{} : Axes{gap.rank() - 1};
  return keep_or_drop(c, vector_norm(gap, c.real("p", 2), last), last);
}

// From each row of `a` to each row of `b`.
Value distances(Value a, Value b, double order) {
  return squeeze(vector_norm(unsqueeze(a, -2) - unsqueeze(b, -3), order, {-1}), -1);
}

// The distances above the diagonal, row by row.
Value distances_within(const Call& c) {
  const Value x = c.floats("self");
  require(x.rank() == 2, "expected a matrix, but got shape ", x.shape());
  const Value all = distances(x, x, c.real("p", 2));
  const Value above_first =
      along(flattened(positions(all, 0) < positions(all, 1)), 0, ArgSort{.descending = true});
  return take(flattened(all), 0, slice(above_first, 0, 0, x.size(0) * (x.size(0) - 1) / 2));
}

Value renorm(const Call& c) {
  const Value x = c.floats("self");
  Axes axes = all_axes(x.rank());
  std::erase(axes, c.axis("dim", x));
  const Value length = vector_norm(x, c.real("p"), axes);
  const double limit = c.real("maxnorm");
  return x * where(length > limit, limit / (length + 1e-7), 1);
}

}  // namespace

void define_distances(Table& table) {
  table.define("linalg_vector_norm", "self, ord, dim, keepdim",
               [](const Call& c) { return norm(c, c.real("ord", 2)); });
  table.define("norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype", "self, p, dim, keepdim",
               [](const Call& c) { return norm(c, c.real("p", 2)); });
  table.define("frobenius_norm.dim", "self, dim, keepdim", [](const Call& c) { return norm(c, 2); });
  table.define("linalg_norm", "self, ord, dim, keepdim", vector_or_matrix_norm);
  table.define("linalg_matrix_norm", "self, ord, dim, keepdim",
               [](const Call& c) { return matrix_norm(c, c.integers("dim")); });
  table.define("linalg_norm.ord_str linalg_matrix_norm.str_ord", "self, ord, dim, keepdim", frobenius_norm);
  table.define("renorm", "self, p, dim, maxnorm", renorm);

  table.define("dist", "self, other, p", [](const Call& c) {
    return reshape(vector_norm(flattened(c.floats("self") - c.floats("other")), c.real("p", 2), {0}), {});
  });
  table.define("cosine_similarity", "x1, x2, dim, eps", cosine_similarity);
  table.define("pairwise_distance", "x1, x2, p, eps, keepdim", pairwise_distance);
  table.define("cdist _cdist_forward", "x1, x2, p",
               [](const Call& c) { return distances(c.floats("x1"), c.floats("x2"), c.real("p", 2)); });
  table.define("pdist _pdist_forward", "self, p", distances_within);
}

}  // namespace redpoll::lower

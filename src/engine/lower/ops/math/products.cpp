// Matrix and vector products.
#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

Value as_matrix(Value x) { return merge_axes(x, 0, x.rank() - 1); }

// The product kernel is for floats.
Value integer_product(Value a, Value b) {
  require(a.size(-1) == b.size(-2), "cannot multiply ", a.shape(), " by ", b.shape(), " as matrices");
  return squeeze(sum(unsqueeze(a, -1) * unsqueeze(b, -3), {-2}), -2);
}

// As `torch.matmul`, vectors included.
Value product(Value a, Value b) {
  if (a.rank() == 1) return squeeze(product(unsqueeze(a, 0), b), b.rank() == 1 ? -1 : -2);
  if (b.rank() == 1) return squeeze(product(a, unsqueeze(b, 1)), -1);
  if (a.dtype() != kFloat && b.dtype() != kFloat) return integer_product(a, b);
  if (b.rank() > 2) return matmul(a, b);
  // One large product instead of a batch of small ones, whose gradients would have to be summed.
  return reshape(matmul(as_matrix(a), b), joined(sizes(a, 0, a.rank() - 1), {b.size(-1)}));
}

Value linear(const Call& c) {
  const Value weight = c.tensor("weight");
  const Value y = product(c.tensor("input"), weight.rank() == 1 ? weight : transpose(weight, 0, 1));
  return c.has("bias") ? y + c.tensor("bias") : y;
}

Value product_of(const Call& c, std::string_view a, std::string_view b) {
  return product(c.tensor(a), c.tensor(b));
}

Value scaled_sum(const Call& c, Value result) {
  const auto factor = [&](std::string_view name) {
    return splat(c.graph(), c.real(name, 1), {result.dtype(), {}});
  };
  result = result * factor("alpha");
  return c.real("beta", 1) == 0 ? result : result + c.tensor("self") * factor("beta");  // 0 hides even a NaN
}

Value outer(Value a, Value b) { return unsqueeze(a, 1) * b; }

Value inner(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) return a * b;
  return reshape(product(a, transpose(as_matrix(b), 0, 1)),
                 joined(sizes(a, 0, a.rank() - 1), sizes(b, 0, b.rank() - 1)));
}

Value cross(Value a, Value b, int64_t axis) {
  require(a.size(axis) == 3 && b.size(axis) == 3, "a cross product needs vectors of 3 elements");
  const auto rotated = [&](Value x, int64_t by) {
    return concat({slice(x, axis, by, 3 - by), slice(x, axis, 0, by)}, axis);
  };
  return rotated(a, 1) * rotated(b, 2) - rotated(a, 2) * rotated(b, 1);
}

Value cross_on_first_triple(const Call& c) {
  const Value a = c.tensor("self");
  int64_t axis = 0;
  while (!c.has("dim") && a.size(axis) != 3) ++axis;
  return cross(a, c.tensor("other"), c.integer("dim", axis));
}

Value kronecker(Value a, Value b) {
  while (a.rank() < b.rank()) a = unsqueeze(a, 0);
  while (b.rank() < a.rank()) b = unsqueeze(b, 0);
  Shape coarse;
  Shape fine;
  Shape shape;
  for (const int64_t axis : all_axes(a.rank())) {
    coarse = joined(coarse, {a.size(axis), 1});
    fine = joined(fine, {1, b.size(axis)});
    shape.push_back(a.size(axis) * b.size(axis));
  }
  return reshape(reshape(a, coarse) * reshape(b, fine), shape);
}

}  // namespace

void define_products(Table& table) {
  table.define("linear", "input, weight, bias", linear);
  define_binary(table, "matmul linalg_matmul vdot", product);
  table.define("mm bmm", "self, mat2", [](const Call& c) { return product_of(c, "self", "mat2"); });
  table.define("mv", "self, vec", [](const Call& c) { return product_of(c, "self", "vec"); });
  table.define("dot", "self, tensor", [](const Call& c) { return product_of(c, "self", "tensor"); });
  table.define("outer ger", "self, vec2",
               [](const Call& c) { return outer(c.tensor("self"), c.tensor("vec2")); });
  define_binary(table, "inner", inner);
  define_binary(table, "kron", kronecker);
  table.define("cross", "self, other, dim", cross_on_first_triple);
  table.define("linalg_cross", "self, other, dim", [](const Call& c) {
    return cross(c.tensor("self"), c.tensor("other"), c.integer("dim", -1));
  });
  table.define("linalg_vecdot", "x, y, dim", [](const Call& c) {
    const Value terms = at_least_vector(c.tensor("x") * c.tensor("y"));
    return squeeze(sum(terms, {c.integer("dim", -1)}), c.integer("dim", -1));
  });

  table.define("addmm", "self, mat1, mat2, beta, alpha",
               [](const Call& c) { return scaled_sum(c, product_of(c, "mat1", "mat2")); });
  table.define("addmv", "self, mat, vec, beta, alpha",
               [](const Call& c) { return scaled_sum(c, product_of(c, "mat", "vec")); });
  table.define("addr", "self, vec1, vec2, beta, alpha",
               [](const Call& c) { return scaled_sum(c, outer(c.tensor("vec1"), c.tensor("vec2"))); });
  table.define("baddbmm", "self, batch1, batch2, beta, alpha",
               [](const Call& c) { return scaled_sum(c, product_of(c, "batch1", "batch2")); });
  table.define("addbmm", "self, batch1, batch2, beta, alpha", [](const Call& c) {
    return scaled_sum(c, squeeze(sum(product_of(c, "batch1", "batch2"), {0}), 0));
  });
}

}  // namespace redpoll::lower

// Matrix products.
#include "lower/idioms.h"
#include "lower/table.h"

namespace redpoll::lower {
namespace {

Value as_matrix(Value x) { return reshape(x, {element_count(sizes(x, 0, x.rank() - 1)), x.size(-1)}); }

// As `torch.matmul`, vectors included.
Value product(Value a, Value b) {
  if (a.dtype() != kFloat || b.dtype() != kFloat) lack("a matrix product of integers");
  if (a.rank() == 1) return squeeze(product(unsqueeze(a, 0), b), b.rank() == 1 ? -1 : -2);
  if (b.rank() == 1) return squeeze(product(a, unsqueeze(b, 1)), -1);
  if (b.rank() > 2) return matmul(a, b);
  // One large product instead of a batch of small ones, whose gradients would have to be summed.
  return reshape(matmul(as_matrix(a), b), joined(sizes(a, 0, a.rank() - 1), {b.size(-1)}));
}

Value linear(const Call& c) {
  const Value weight = c.tensor("weight");
  const Value y = product(c.tensor("input"), weight.rank() == 1 ? weight : transpose(weight, 0, 1));
  return c.has("bias") ? y + c.tensor("bias") : y;
}

Value scaled_sum(const Call& c, Value result) {
  const double beta = c.real("beta", 1);
  result = result * c.real("alpha", 1);
  return beta == 0 ? result : result + c.tensor("self") * beta;  // with beta 0 even a NaN is ignored
}

}  // namespace

void define_products(Table& table) {
  table.define("linear", "input, weight, bias", linear);
  table.define("matmul", "self, other",
               [](const Call& c) { return product(c.tensor("self"), c.tensor("other")); });
  table.define("mm bmm", "self, mat2",
               [](const Call& c) { return product(c.tensor("self"), c.tensor("mat2")); });
  table.define("addmm", "self, mat1, mat2, beta, alpha",
               [](const Call& c) { return scaled_sum(c, product(c.tensor("mat1"), c.tensor("mat2"))); });
}

}  // namespace redpoll::lower

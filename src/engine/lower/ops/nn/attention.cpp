// Scaled dot-product attention. The compiler finds the formula again, and fuses it into one kernel.
#include <cmath>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

constexpr double kMasked = -kInfinity;

// With grouped queries, each key or value head serves several query heads in a row.
Value for_each_query_head(Value x, int64_t heads) {
  require(x.size(-3) > 0 && heads % x.size(-3) == 0, x.size(-3), " key or value heads cannot serve ", heads,
          " query heads");
  return repeat_axis(x, x.rank() - 3, heads / x.size(-3), /*each=*/true);
}

// As PyTorch: a query that may see no key at all gets zeros, where a plain softmax would give NaN.
Value softmax_or_zeros(Value scores, int64_t axis) {
  if (scores.count() == 0 || scores.rank() == 0) return along(scores, axis, Softmax{});
  const Value fully_masked = equal(largest(detach(scores), {axis}), kMasked);
  return where(fully_masked, 0, along(where(fully_masked, 0, scores), axis, Softmax{}));
}

// The same for a mask, which is far smaller than the scores that it is added to.
Value masked_softmax(Value scores, Value mask) {
  if (mask.dtype() == kBool) mask = where(mask, 0.0, kMasked);
  mask = broadcast_to(mask, broadcast_shapes(mask.shape(), {scores.size(-1)}));
  const Value fully_masked = equal(largest(detach(mask), {-1}), kMasked);
  return along(scores + where(fully_masked, 0, mask), -1, Softmax{}) * logical_not(fully_masked);
}

// The result, and the logarithm of each softmax's divisor, which serves PyTorch's own backward pass.
Values attend(const Call& c, bool groups_queries) {
  const Value query = c.floats("query");
  Value key = c.floats("key");
  Value value = c.floats("value");
  if (groups_queries) {
    key = for_each_query_head(key, query.size(-3));
    value = for_each_query_head(value, query.size(-3));
  }
  const double scale = c.real("scale", 1 / std::sqrt(static_cast<double>(query.size(-1))));
  Value scores = matmul(query, transpose(key, -1, -2)) * scale;
  Value mask = c.optional_tensor("attn_mask");
  if (c.flag("is_causal", false)) {
    const Value earlier = iota(c.graph(), key.size(-2)) <= unsqueeze(iota(c.graph(), query.size(-2)), 1);
    if (mask) {
      mask = mask.dtype() == kBool ? logical_and(mask, earlier) : where(earlier, mask, kMasked);
    } else {
      scores = scores + where(earlier, 0.0, kMasked);
    }
  }
  const Value weights =
      mask && scores.count() > 0 ? masked_softmax(scores, mask) : along(scores, -1, Softmax{});
  if (mask) scores = mask.dtype() == kBool ? where(mask, scores, kMasked) : scores + mask;
  const Value log_divisor = squeeze(log_sum_exp(scores, {-1}), -1);
  return {matmul(drop_out(c, weights, c.real("dropout_p", 0)), value),
          where(equal(log_divisor, kMasked), 0, log_divisor)};
}

}  // namespace

void define_attention(Table& table) {
  table.define("scaled_dot_product_attention",
               "query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa",
               [](const Call& c) { return attend(c, c.flag("enable_gqa", false)); });
  // What some decompositions make of it.
  table.define("_scaled_dot_product_flash_attention_for_cpu",
               "query, key, value, dropout_p, is_causal, attn_mask, scale", [](const Call& c) {
                 const bool groups_queries = c.tensor("key").size(-3) != c.tensor("query").size(-3);
                 return attend(c, groups_queries);
               });
  table.define("_safe_softmax", "self, dim", [](const Call& c) {
    return softmax_or_zeros(c.floats("self"), c.axis("dim", c.tensor("self")));
  });
}

}  // namespace redpoll::lower

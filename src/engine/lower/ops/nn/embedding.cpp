// Embeddings and bags of them.
#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

constexpr Scatter kAddToRows{.axis = 0, .add = true};

Value look_up(const Call& c, Value indices) {
  const Value weight = c.floats("weight");
  require(weight.rank() == 2, "the weight should have two dimensions, but has shape ", weight.shape());
  const Value rows = take(weight, 0, indices);
  if (!c.flag("scale_grad_by_freq", false)) return rows;
  const Value flat = flattened(indices);
  const Value zeros = splat(c.graph(), 0, {kFloat, {weight.size(0)}});
  const Value counts = scatter(zeros, kAddToRows, flat, splat(c.graph(), 1, {kFloat, flat.shape()}));
  return detach(rows) + (rows - detach(rows)) / unsqueeze(take(counts, 0, indices), -1);  // the same value
}

// The row at the padding index is used like any other, but never learns.
Value embedding(const Call& c) {
  const Value indices = c.tensor("indices");
  const Value rows = look_up(c, indices);
  const int64_t padding = c.integer("padding_idx", -1);
  return padding < 0 ? rows : where(unsqueeze(equal(indices, padding), -1), detach(rows), rows);
}

// The values of `mode`.
constexpr int64_t kBagSum = 0;
constexpr int64_t kBagMean = 1;

// Bag `b` holds the indices from `offsets[b]` up to the next offset. The other results serve PyTorch's own
// backward pass, and are empty here.
Values embedding_bag(const Call& c, bool wraps_padding) {
  const Value indices = c.tensor("indices");
  const Value offsets = c.tensor("offsets");
  require(indices.rank() == 1 && offsets.rank() == 1, "indices and offsets should be vectors");
  if (c.flag("scale_grad_by_freq", false)) refuse_unsupported("scale_grad_by_freq for bags");
  const int64_t count = indices.size(0);
  const int64_t bags = offsets.size(0) - (c.flag("include_last_offset", false) ? 1 : 0);
  // An index's bag is the number of offsets up to its position, less one. Past a last offset it is `bags`.
  const Value starts =
      scatter(splat(c.graph(), 0, {kInt, {count + 1}}), kAddToRows, offsets, full_like(offsets, 1));
  Value bag = slice(c.graph().add_one(Scan{}, {starts}), 0, 0, count) - 1;
  Value rows = look_up(c, indices);
  if (c.has("padding_idx")) {
    const int64_t padding = c.integer("padding_idx");
    bag = where(equal(indices, padding < 0 && wraps_padding ? padding + c.tensor("weight").size(0) : padding),
                bags, bag);
  }
  if (c.has("per_sample_weights")) rows = rows * along_axis(c.floats("per_sample_weights"), 0, 2);

  const auto sum_by_bag = [&](Value values) {
    const Value zeros = splat(c.graph(), 0, {kFloat, {bags + 1, values.size(1)}});
    return slice(scatter(zeros, kAddToRows, unsqueeze(bag, 1), values), 0, 0, bags);
  };
  const Value members = sum_by_bag(splat(c.graph(), 1, {kFloat, {count, 1}}));
  const int64_t mode = c.integer("mode", kBagSum);
  Value result = mode == kBagMean ? sum_by_bag(rows) / maximum(members, 1) : sum_by_bag(rows);
  if (mode != kBagSum && mode != kBagMean && count > 0) {
    const Value in_bag = unsqueeze(equal(unsqueeze(iota(c.graph(), bags), 1), bag), 2);  // [bags, count, 1]
    const Value argmax = along(where(in_bag, rows, -kInfinity), 1, ArgMax{});
    result = where(members > 0, gather(rows, 0, squeeze(argmax, 1)), 0);
  }
  const Value none = splat(c.graph(), 0, {kInt, {0}});
  return {result, none, none, none};
}

}  // namespace

void define_embeddings(Table& table) {
  table.define("embedding", "weight, indices, padding_idx, scale_grad_by_freq", embedding);
  constexpr std::string_view kBag =
      "weight, indices, offsets, scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset, "
      "padding_idx";
  table.define("embedding_bag embedding_bag.padding_idx", kBag,
               [](const Call& c) { return embedding_bag(c, true); });
  table.define("_embedding_bag _embedding_bag_forward_only", kBag,
               [](const Call& c) { return embedding_bag(c, false); });
}

}  // namespace redpoll::lower

// Dropout and random tensors.
#include "lower/idioms.h"
#include "lower/table.h"

namespace redpoll::lower {
namespace {

// The result, and which elements were kept.
Values dropout(const Call& c) {
  const Value x = c.tensor("input");
  const double rate = c.real("p");
  require(rate >= 0 && rate <= 1, "the probability must be between 0 and 1, but is ", rate);
  if (rate == 0 || !c.flag("train", true)) return {x, splat(c.graph(), 1, {kBool, x.shape()})};
  const Value kept = c.uniform(x.shape()) >= rate;
  return {x * (kept * (rate < 1 ? 1 / (1 - rate) : 0.0)), kept};
}

}  // namespace

void define_random(Table& table) { table.define("dropout native_dropout", "input, p, train", dropout); }

}  // namespace redpoll::lower

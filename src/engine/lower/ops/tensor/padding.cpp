// Padding, with a constant or with a tensor's own elements.
#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// Gives the margins as parts of `x`, so that the middle is a plain copy.
using Margin = Value (*)(Value x, int64_t axis, int64_t width, bool at_end);

Value replicated(Value x, int64_t axis, int64_t width, bool at_end) {
  const Value edge = slice(x, axis, at_end ? x.size(axis) - 1 : 0, 1);
  return broadcast_to(edge, resized(x.type(), axis, width).shape);
}

Value reflected(Value x, int64_t axis, int64_t width, bool at_end) {
  require(width < x.size(axis), "a reflection of ", width, " needs a longer axis than ", x.size(axis));
  return take(slice(x, axis, at_end ? x.size(axis) - 1 - width : 1, width), axis,
              width - 1 - iota(x.graph(), width));
}

Value wrapped(Value x, int64_t axis, int64_t width, bool at_end) {
  return slice(x, axis, at_end ? 0 : x.size(axis) - width, width);
}

// `amounts` holds a pair for each axis from the last; a negative one cuts.
Value pad_with(Margin margin, Value x, const Shape& amounts) {
  require(amounts.size() % 2 == 0, "the padding ", amounts, " must have two numbers for each axis");
  for (int64_t pair = 0; 2 * pair < std::ssize(amounts); ++pair) {
    const int64_t axis = wrap_axis(-1 - pair, x.rank());
    const int64_t before = amounts[2 * pair];
    const int64_t after = amounts[2 * pair + 1];
    const auto cut = [&](Value whole) {
      return pad(whole, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
    };
    if (margin == wrapped) x = cut(x);  // PyTorch wraps what is left, but reflects the whole
    Values parts = {x};
    if (before > 0) parts.insert(parts.begin(), margin(x, axis, before, false));
    if (after > 0) parts.push_back(margin(x, axis, after, true));
    x = margin == wrapped ? concat(parts, axis) : cut(concat(parts, axis));
  }
  return x;
}

Value constant_pad(const Call& c) {
  return pad_with_constant(c.tensor("self"), c.integers("pad"), c.real("value", 0));
}

Value pad_by_mode(const Call& c) {
  const std::string mode = c.string("mode", "constant");
  if (mode == "constant") return constant_pad(c);
  require(mode == "reflect" || mode == "replicate" || mode == "circular", "there is no padding mode ",
          quote(mode));
  const Margin margin = mode == "reflect" ? reflected : mode == "replicate" ? replicated : wrapped;
  return pad_with(margin, c.tensor("self"), c.integers("pad"));
}

}  // namespace

void define_padding(Table& table) {
  table.define("pad", "self, pad, mode, value", pad_by_mode);
  table.define("constant_pad_nd", "self, pad, value", constant_pad);
  table.define("reflection_pad1d reflection_pad2d reflection_pad3d", "self, padding",
               [](const Call& c) { return pad_with(reflected, c.tensor("self"), c.integers("padding")); });
  table.define("replication_pad1d replication_pad2d replication_pad3d", "self, padding",
               [](const Call& c) { return pad_with(replicated, c.tensor("self"), c.integers("padding")); });
}

}  // namespace redpoll::lower

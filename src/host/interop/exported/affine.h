// Sizes as SymPy prints them: "2*s0 + 1", or "Add(Mul(Integer(2), Symbol('s0', integer=True)), Integer(1))".
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace redpoll::exported {

/// `constant + scale * symbol`; the scale of a plain number is 0.
struct Affine {
  int64_t constant = 0;
  int64_t scale = 0;
  std::string_view symbol;

  bool operator==(const Affine&) const = default;
};

/// Nothing for any other expression, or one with a number past `kMaxElements`.
std::optional<Affine> parse_affine(std::string_view expression);

}  // namespace redpoll::exported

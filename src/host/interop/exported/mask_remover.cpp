#include "host/interop/exported/mask_remover.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/lower/operation_facts.h"

namespace redpoll::exported {
namespace {

constexpr auto kMaskPreserving = std::to_array<std::string_view>(
    {"add", "mul", "div", "to", "_to_copy", "view", "reshape", "unsqueeze", "expand", "alias", "detach"});

// What is known of a value, as the pass follows random numbers to the masks that are made of them.
struct Trace {
  enum class Kind : uint8_t {
    kOther,
    kUniform,  // from [0, 1), plus `number`
    kMask,     // keeps the share `number`
    kMasked,   // a signal times such a mask
    kDivided,  // `signal` over `number`
  };

  Kind kind = Kind::kOther;
  double number = 0;
  ValueRef signal;
};
using Kind = Trace::Kind;

bool nearly_equal(double a, double b) { return std::abs(a - b) < 1e-9; }

std::string_view functional_name(const Operation& operation) {
  const std::string_view name = lower::aten_name(operation);
  return lower::is_in_place(operation) ? name.substr(0, name.size() - 1) : name;
}

void bypass(Operation& operation, ValueRef signal) {
  const char* op = lower::is_in_place(operation) ? "aten.alias.default" : "aten.clone.default";
  operation = lower::unary(op, signal, operation.results[0]);
}

Trace from_uniform(std::string_view name, double shift, const double* number) {
  if (name == "floor") return {Kind::kMask, shift};
  if (number == nullptr) return {};
  if (name == "add") return {Kind::kUniform, shift + *number};
  if (name == "lt" || name == "le") return {Kind::kMask, *number - shift};
  if (name == "gt" || name == "ge") return {Kind::kMask, 1 + shift - *number};
  return {};
}

// Says what the one result is, and takes the operation out if it applies a mask or its scale.
Trace follow(Operation& operation, const std::vector<Trace>& traces) {
  const std::string_view name = functional_name(operation);
  if (name == "rand" || name == "rand_like") return {Kind::kUniform};
  if (name == "bernoulli") {
    // With a tensor of probabilities it is a model's own sampling, which evaluation keeps.
    const double* keep = lower::argument_as<double>(operation, "p");
    return keep != nullptr ? Trace{Kind::kMask, *keep} : Trace();
  }
  const ValueRef* self = lower::argument_as<ValueRef>(operation, "self");
  if (self == nullptr) return {};
  const ValueRef* other = lower::argument_as<ValueRef>(operation, "other");
  const double* number = lower::argument_as<double>(operation, "other");
  const Trace& first = traces[self->index];
  const bool second_is_mask = other != nullptr && traces[other->index].kind == Kind::kMask;

  if (first.kind == Kind::kUniform) return from_uniform(name, first.number, number);
  if (first.kind == Kind::kMask && (other == nullptr || second_is_mask)) {
    return std::ranges::find(kMaskPreserving, name) != kMaskPreserving.end() ? first : Trace();
  }
  if ((first.kind == Kind::kMask || second_is_mask) &&
      (name == "mul" || name == "add")) {  // alpha dropout adds
    const ValueRef signal = second_is_mask ? *self : *other;
    const double keep = traces[(second_is_mask ? other : self)->index].number;
    const Trace& before = traces[signal.index];
    const bool was_scaled = before.kind == Kind::kDivided && nearly_equal(before.number, keep);
    bypass(operation, was_scaled ? before.signal : signal);
    return {Kind::kMasked, keep};
  }
  if (number == nullptr || (name != "div" && name != "mul")) return {};
  const double divisor = name == "div" ? *number : 1 / *number;
  if (first.kind == Kind::kMasked && nearly_equal(first.number, divisor)) {
    bypass(operation, *self);
    return {};
  }
  return lower::is_in_place(operation) ? Trace() : Trace{Kind::kDivided, divisor, *self};
}

}  // namespace

Program without_random_masks(Program program) {
  std::vector<Trace> traces(value_count(program));
  for (Operation& operation : program.operations) {
    if (operation.results.size() != 1) continue;
    const ValueRef result = operation.results[0];
    traces[result.index] = follow(operation, traces);
  }
  return program;
}

}  // namespace redpoll::exported

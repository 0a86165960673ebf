// The arithmetic that a loss does on each label before it uses it, such as `0.9 * label + 0.05`.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace redpoll {

/// A short straight-line program on one label. An empty one is the identity.
class LabelFormula {
 public:
  using Function = double (*)(double, double, double);
  /// Names the label itself, or the result of a step.
  using Term = uint8_t;
  static constexpr Term kLabel = 0;

  /// Each appends a step, unless the formula is full.
  std::optional<Term> constant(double value) { return append({.constant = value}); }
  std::optional<Term> call(Function function, std::array<Term, 3> operands) {
    return append({function, operands});
  }

  Term result() const { return static_cast<Term>(steps_.size()); }
  bool is_identity() const { return steps_.empty(); }

  double operator()(double label) const {
    if (steps_.empty()) return label;
    std::array<double, kMaxSteps + 1> terms{label};
    for (size_t i = 1; const auto& [function, of, constant] : steps_)
      terms[i++] = function != nullptr ? function(terms[of[0]], terms[of[1]], terms[of[2]]) : constant;
    return terms[result()];
  }

  static constexpr size_t kMaxSteps = 31;

 private:
  struct Step {
    Function function = nullptr;
    std::array<Term, 3> operands{};
    double constant = 0;
  };

  std::optional<Term> append(const Step& step) {
    if (steps_.size() == kMaxSteps) return std::nullopt;
    steps_.push_back(step);
    return result();
  }

  std::vector<Step> steps_;
};

}  // namespace redpoll

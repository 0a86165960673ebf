// Einstein summation and its special cases, as matrix products two operands at a time.
#include <algorithm>
#include <cctype>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// A tensor with a subscript for each axis. The axes of "..." get '0', '1' and so on, counted from the back.
struct Term {
  Value value;
  std::string subscripts;

  bool has(char label) const { return subscripts.find(label) != std::string::npos; }
  int64_t axis_of(char label) const { return static_cast<int64_t>(subscripts.find(label)); }
  Shape sizes_of(std::string_view some) const {
    return map_each(some, [&](char label) { return value.size(axis_of(label)); });
  }
  Value in_order(std::string_view order) const {
    return permute(value, map_each(order, [&](char label) { return axis_of(label); }));
  }
};

std::string unnamed_axes(int64_t count) {
  std::string subscripts;
  for (int64_t from_back = count; from_back-- > 0;) subscripts += static_cast<char>('0' + from_back);
  return subscripts;
}

std::string expanded(std::string subscripts, int64_t unnamed) {
  const size_t dots = subscripts.find("...");
  std::string named = subscripts;
  if (dots != std::string::npos) named.erase(dots, 3);
  require(std::ranges::all_of(named, [](unsigned char label) { return std::isalpha(label) != 0; }),
          quote(subscripts), " is not a term of an equation");
  return dots == std::string::npos ? subscripts : subscripts.replace(dots, 3, unnamed_axes(unnamed));
}

// A repeated subscript takes the diagonal.
Term without_repeats(Term term) {
  for (size_t second = term.subscripts.size(); second-- > 1;) {
    const auto first = static_cast<size_t>(term.axis_of(term.subscripts[second]));
    if (first == second) continue;
    const int64_t size = term.value.shape()[first];
    require(term.value.shape()[second] == size, "the axes of a repeated letter differ in size");
    const Value x =
        move_axis(move_axis(term.value, static_cast<int64_t>(second), -1), static_cast<int64_t>(first), -1);
    const Value diagonal = slice(flatten_planes(x), -1, 0, size, size + 1);
    term.value = move_axis(diagonal, -1, static_cast<int64_t>(first));
    term.subscripts.erase(second, 1);
  }
  return term;
}

Term summed_except(Term term, std::string_view kept) {
  for (size_t axis = term.subscripts.size(); axis-- > 0;) {
    if (kept.find(term.subscripts[axis]) != std::string_view::npos) continue;
    term.value = squeeze(sum(term.value, {static_cast<int64_t>(axis)}), static_cast<int64_t>(axis));
    term.subscripts.erase(axis, 1);
  }
  return term;
}

// Subscripts of both terms are batch axes if they are `kept`, and are summed over if not.
Term contract(Term a, Term b, const std::string& kept) {
  a = summed_except(a, kept + b.subscripts);
  b = summed_except(b, kept + a.subscripts);
  std::string batch;
  std::string inner;
  std::string left;
  std::string right = b.subscripts;
  for (const char label : a.subscripts) {
    (!b.has(label) ? left : kept.find(label) != std::string::npos ? batch : inner) += label;
    std::erase(right, label);
  }
  const Shape batches = broadcast_shapes(a.sizes_of(batch), b.sizes_of(batch));
  const Shape depths = broadcast_shapes(a.sizes_of(inner), b.sizes_of(inner));
  const auto matrices = [&](const Term& term, const std::string& own) {  // [batches..., own, depth]
    const Shape rows = joined(term.sizes_of(batch), term.sizes_of(own));
    const Value full = broadcast_to(term.in_order(batch + own + inner), joined(rows, depths));
    return reshape(full,
                   joined(term.sizes_of(batch), {element_count(term.sizes_of(own)), element_count(depths)}));
  };
  const Value rows = matrices(a, left);
  const Value columns = transpose(matrices(b, right), -1, -2);
  // Without a sum it is an outer product, which a chain does better. Integers have no matrix kernel.
  const bool is_product = rows.size(-1) != 1 && rows.dtype() == kFloat && columns.dtype() == kFloat;
  const Value result =
      is_product ? matmul(rows, columns) : sum(unsqueeze(rows, -1) * unsqueeze(columns, -3), {-2});
  return {reshape(result, joined(batches, a.sizes_of(left), b.sizes_of(right))), batch + left + right};
}

Value evaluate(const std::vector<Term>& terms, const std::string& output) {
  Term result = without_repeats(terms[0]);
  for (size_t next = 1; next < terms.size(); ++next) {
    std::string kept = output;
    for (size_t later = next + 1; later < terms.size(); ++later) kept += terms[later].subscripts;
    result = contract(result, without_repeats(terms[next]), kept);
  }
  return summed_except(result, output).in_order(output);
}

// Without "->", the output has the subscripts that occur once, in alphabetical order.
std::string implicit_output(const std::string& inputs) {
  std::string once = inputs;
  std::erase_if(once, [&](char label) {
    return label == ',' || label == '.' || std::ranges::count(inputs, label) > 1;
  });
  std::sort(once.begin(), once.end());
  return "..." + once;
}

Value einsum(const Call& c) {
  constexpr size_t kMaxEquationLength = 1000;
  std::string equation = c.string("equation", "");
  require(equation.size() <= kMaxEquationLength, "the equation is longer than ", kMaxEquationLength,
          " characters");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string inputs = equation.substr(0, arrow);
  const Values operands = c.tensors("tensors");
  require(std::ssize(operands) == std::ranges::count(inputs, ',') + 1, quote(equation), " is not for ",
          operands.size(), " operands");

  std::vector<Term> terms;
  std::string seen;
  int64_t max_unnamed = 0;
  size_t start = 0;
  for (const Value& operand : operands) {
    const std::string subscripts = inputs.substr(start, inputs.find(',', start) - start);
    start += subscripts.size() + 1;
    require(static_cast<bool>(operand), "an operand is None");
    const int64_t unnamed = std::max<int64_t>(operand.rank() - std::ssize(expanded(subscripts, 0)), 0);
    terms.push_back({operand, expanded(subscripts, unnamed)});
    require(std::ssize(terms.back().subscripts) == operand.rank(), quote(subscripts),
            " does not fit the shape ", operand.shape());
    max_unnamed = std::max(max_unnamed, unnamed);
    seen += terms.back().subscripts;
  }
  const std::string output = expanded(
      arrow == std::string::npos ? implicit_output(inputs) : equation.substr(arrow + 2), max_unnamed);
  for (const char label : output) {
    require(seen.find(label) != std::string::npos && std::ranges::count(output, label) == 1, "the output of ",
            quote(equation), " has a letter twice, or one that no operand has");
  }
  return evaluate(terms, output);
}

Term labelled(Value x, char first) {
  Term term{x, ""};
  for (int64_t axis = 0; axis < x.rank(); ++axis) term.subscripts += static_cast<char>(first + axis);
  return term;
}

Value tensordot(const Call& c) {
  const Term a = labelled(c.tensor("self"), 'a');
  Term b = labelled(c.tensor("other"), 'A');
  std::string output = a.subscripts + b.subscripts;
  const Axes of_a = c.integers("dims_self");
  const Axes of_b = c.integers("dims_other");
  require(of_a.size() == of_b.size(), "axes ", of_a, " and ", of_b, " do not pair up");
  for (size_t i = 0; i < of_a.size(); ++i) {
    char& paired = b.subscripts[wrap_axis(of_b[i], b.value.rank())];
    std::erase(output, paired);
    paired = a.subscripts[wrap_axis(of_a[i], a.value.rank())];
    std::erase(output, paired);
  }
  return evaluate({a, b}, output);
}

Value bilinear(const Call& c) {
  const Value first = c.tensor("input1");
  const Value second = c.tensor("input2");
  const Value weight = c.tensor("weight");
  require(first.rank() >= 1 && second.rank() == first.rank() && weight.rank() == 3, "inputs ", first.shape(),
          " and ", second.shape(), " do not fit the weight ", weight.shape());
  const std::string batch = unnamed_axes(first.rank() - 1);
  const Value y = evaluate({{first, batch + "i"}, {weight, "oij"}, {second, batch + "j"}}, batch + "o");
  return c.has("bias") ? y + c.tensor("bias") : y;
}

}  // namespace

void define_einsum(Table& table) {
  table.define("einsum", "equation, tensors", einsum);
  table.define("tensordot", "self, other, dims_self, dims_other", tensordot);
  table.define("bilinear", "input1, input2, weight, bias", bilinear);
}

}  // namespace redpoll::lower

#include "host/interop/exir/value_types.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/overloaded.h"
#include "engine/lower/operation_facts.h"
#include "engine/lower/operations.h"

namespace redpoll::exir {
namespace {

using Kind = ValueType::Kind;

// Some sizes must be multiples of a stride or a patch, so a probe tries several distances.
constexpr std::array<int64_t, 6> kSteps = {1, -1, 2, 8, 32, -32};

// The types of a program's values, found by lowering it at one value of each symbol.
struct Probe {
  Shape symbols;
  std::vector<ValueType> values;
};

ValueType type_of(const lower::Datum& datum) {
  const auto of_tensor = [](graph::Value value) {
    ValueType type;
    if (!value) return type;
    type.dtype = value.dtype();
    for (const int64_t size : value.shape()) type.shape.push_back({size});
    return type;
  };
  const auto of_real = [](double number) {
    return ValueType{.kind = Kind::kNumber,
                     .shape = {{std::abs(number) < kMaxElements ? std::llround(number) : 0}}};
  };
  return std::visit(
      Overloaded{of_tensor, of_real, [](std::monostate) { return ValueType(); },
                 [](bool flag) { return ValueType{.kind = Kind::kBool, .shape = {{flag ? 1 : 0}}}; },
                 [](int64_t number) { return ValueType{.kind = Kind::kNumber, .shape = {{number}}}; }},
      datum);
}

// Such a number is a tensor in our graph if it depends on the data.
bool gives_number(const Operation& operation) {
  const std::string_view name = lower::aten_name(operation);
  return operation.op.starts_with("operator.") || name == "item" || name == "_local_scalar_dense";
}

Status define_inputs(const Program& program, const Model& model, graph::Graph& graph,
                     lower::Environment& slots) {
  std::map<std::string_view, const StateTensor*> states;
  for (const StateTensor& state : model.state) states.emplace(state.name, &state);
  for (const ProgramInput& input : program.inputs) {
    const graph::Type type{graph::computed_as(input.spec.dtype), example_shape(program, input.spec)};
    RP_TRY(checked_element_count(type.shape));
    const graph::Value value = graph.add_one(graph::Input{input.value.index, input.name, type});
    if (input.role != InputRole::kState) {
      slots.define(input.value, value);
    } else if (const StateTensor& state = *states.at(input.name);
               state.kind == StateKind::kConstant && state.value.size() == 1) {  // some operators read these
      const Tensor number(state.value.view(), DType::kFloat64);
      slots.define_state(input.value, graph::splat(graph, number.as<double>()[0], type));
    } else {
      slots.define_state(input.value, value);
    }
  }
  return {};
}

Result<Probe> probe(Program program, const Model& model, const Shape& symbols) {
  for (size_t i = 0; i < symbols.size(); ++i) program.symbols[i].example = symbols[i];
  Probe found{symbols, std::vector<ValueType>(value_count(program))};
  try {
    graph::Graph graph;
    lower::Environment slots(found.values.size());
    RP_TRY(define_inputs(program, model, graph, slots));
    RP_TRY(lower::lower_operations(program, graph, slots));
    for (const Operation& operation : program.operations) {
      for (const ValueRef result : operation.results) {
        ValueType& type = found.values[result.index] = type_of(slots.read(result));
        if (type.kind == Kind::kTensor && gives_number(operation))
          type = {.kind = type.dtype == DType::kBool ? Kind::kBool : Kind::kNumber, .shape = {{1}}};
      }
    }
  } catch (const graph::Refusal& refusal) {
    return refusal.error;
  }
  return found;
}

std::string symbol_name(size_t index) { return text("s", index); }

// `slopes` are by symbol.
std::string sum_formula(const Shape& slopes, int64_t constant) {
  std::vector<std::string> terms;
  for (size_t i = 0; i < slopes.size(); ++i) {
    if (slopes[i] != 0) terms.push_back(text(slopes[i] == 1 ? "" : text(slopes[i], "*"), symbol_name(i)));
  }
  if (terms.empty() || constant == 0) return join(terms, " + ");
  return text(join(terms, " + "), constant > 0 ? " + " : " - ", std::abs(constant));
}

class TypeInference {
 public:
  TypeInference(const Program& program, const Model& model) : program_(program), model_(model) {}

  Result<ValueTypes> run() && {
    const std::vector<size_t> free = free_symbols();
    Shape examples;
    for (const Symbol& symbol : program_.symbols) examples.push_back(symbol.example);
    // PyTorch takes a size of 1 for a fixed one.
    for (const size_t i : free)
      examples[i] = std::min(std::max<int64_t>(examples[i], 2), program_.symbols[i].max);
    base_ = RP_TRY(probe(program_, model_, examples));
    for (const size_t i : free) add_probe(examples, {&i, 1});
    // Moving all of them once more shows which sizes are no sum of them.
    if (!probes_.empty()) add_probe(probes_.back().symbols, free);

    ValueTypes types{base_.values};
    for (size_t value = 0; value < types.values.size(); ++value) {
      std::vector<Extent>& shape = types.values[value].shape;
      for (size_t axis = 0; axis < shape.size() && types.values[value].kind != Kind::kBool; ++axis)
        shape[axis].formula = formula_of(value, axis);
    }
    for (const ProgramInput& input : program_.inputs)
      types.values[input.value.index] = declared_type(input.spec);
    for (const size_t i : free)
      types.symbols.push_back({.name = symbol_name(i),
                               .min = program_.symbols[i].min,
                               .max = program_.symbols[i].max,
                               .example = examples[i]});
    for (const auto& [seen, index] : own_symbols_)
      types.symbols.push_back(
          {.name = symbol_name(index), .min = 0, .max = kMaxElements, .example = seen[0]});
    return types;
  }

 private:
  bool is_free(const Size& size) const {
    return !size.is_fixed() && program_.symbols[size.symbol].min < program_.symbols[size.symbol].max;
  }

  std::vector<size_t> free_symbols() const {
    std::vector<size_t> free;
    for (const ProgramInput& input : program_.inputs) {
      for (const Size& size : input.spec.shape) {
        if (is_free(size) && std::ranges::find(free, size.symbol) == free.end()) free.push_back(size.symbol);
      }
    }
    return free;
  }

  void add_probe(const Shape& from, std::span<const size_t> moved) {
    for (const int64_t step : kSteps) {
      Shape symbols = from;
      for (const size_t i : moved)
        symbols[i] = std::clamp(from[i] + step, program_.symbols[i].min, program_.symbols[i].max);
      if (symbols == from || symbols == base_.symbols) continue;
      if (Result<Probe> found = probe(program_, model_, symbols); found.ok()) {
        probes_.push_back(std::move(*found));
        return;
      }
    }
  }

  ValueType declared_type(const TensorSpec& spec) const {
    ValueType type{.dtype = spec.dtype};
    for (const Size& size : spec.shape) {
      Shape slopes(base_.symbols.size());
      if (is_free(size)) slopes[size.symbol] = size.scale;
      type.shape.push_back({size.constant + (size.is_fixed() ? 0 : size.scale * base_.symbols[size.symbol]),
                            sum_formula(slopes, size.constant)});
    }
    return type;
  }

  std::string formula_of(size_t value, size_t axis) {
    Shape seen = {base_.values[value].shape[axis].example};
    for (const Probe& one : probes_) {
      const std::vector<Extent>& shape = one.values[value].shape;
      seen.push_back(shape.size() == base_.values[value].shape.size() ? shape[axis].example : seen[0]);
    }
    if (std::ranges::count(seen, seen[0]) == std::ssize(seen)) return {};
    if (std::optional<std::string> sum = as_sum(seen)) return *sum;
    return symbol_name(own_symbols_.emplace(seen, base_.symbols.size() + own_symbols_.size()).first->second);
  }

  // `seen` is the size at the base, and then in each probe.
  std::optional<std::string> as_sum(const Shape& seen) const {
    constexpr int64_t kMaxSlope = int64_t{1} << 24;  // so that nothing here overflows
    if (std::ranges::any_of(seen, [](int64_t size) { return size < -kMaxElements || size > kMaxElements; }) ||
        base_.symbols.size() > kMaxRank) {
      return std::nullopt;
    }
    std::vector<std::optional<int64_t>> slopes(base_.symbols.size());
    for (size_t p = 0; p < probes_.size(); ++p) {
      int64_t rest = seen[p + 1] - seen[0];
      for (size_t i = 0; i < slopes.size(); ++i) {
        const int64_t step = probes_[p].symbols[i] - base_.symbols[i];
        if (step == 0) continue;
        slopes[i] = slopes[i].value_or(std::clamp(rest / step, -kMaxSlope, kMaxSlope));
        rest -= slopes[i].value_or(0) * step;
      }
      if (rest != 0) return std::nullopt;
    }
    Shape known;
    int64_t constant = seen[0];
    for (size_t i = 0; i < slopes.size(); ++i)
      constant -= known.emplace_back(slopes[i].value_or(0)) * base_.symbols[i];
    return sum_formula(known, constant);
  }

  const Program& program_;
  const Model& model_;
  Probe base_;
  std::vector<Probe> probes_;
  std::map<Shape, size_t> own_symbols_;  // by the sizes that were seen
};

}  // namespace

Result<ValueTypes> infer_types(const Program& program, const Model& model) {
  return TypeInference(program, model).run();
}

}  // namespace redpoll::exir

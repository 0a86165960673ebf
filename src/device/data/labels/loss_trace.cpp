#include "device/data/labels/loss_trace.h"

#include <cmath>
#include <limits>

namespace redpoll::loss_trace {
namespace {

// Bounds the work on a program from outside. Real losses take a few steps.
constexpr size_t kMaxRouteLength = 128;
constexpr double kRequired = std::numeric_limits<double>::quiet_NaN();
constexpr double kNoBound = std::numeric_limits<double>::infinity();

struct Parameter {
  std::string_view name;
  double default_value = kRequired;
};

struct Elementwise {
  std::string_view name;
  std::array<Parameter, 3> parameters;
  LabelFormula::Function function;
};

constexpr std::array<Parameter, 3> kOne = {{{"self"}}};
constexpr std::array<Parameter, 3> kTwo = {{{"self"}, {"other"}}};
constexpr std::array<Parameter, 3> kScaled = {{{"self"}, {"other"}, {"alpha", 1}}};
constexpr std::array<Parameter, 3> kBounded = {{{"self"}, {"min", -kNoBound}, {"max", kNoBound}}};

constexpr double clamped(double a, double b, double c) { return std::min(std::max(a, b), c); }
constexpr double differs(double a, double b, double /*unused*/) { return a != b ? 1 : 0; }

constexpr Elementwise kElementwise[] = {
    {"add", kScaled, [](double a, double b, double c) { return a + b * c; }},
    {"sub", kScaled, [](double a, double b, double c) { return a - b * c; }},
    {"rsub", kScaled, [](double a, double b, double c) { return b - a * c; }},
    {"mul", kTwo, [](double a, double b, double) { return a * b; }},
    // A mode of rounding is a string, which no formula takes.
    {"div", {{{"self"}, {"other"}, {"rounding_mode", 0}}}, [](double a, double b, double) { return a / b; }},
    {"neg", kOne, [](double a, double, double) { return -a; }},
    {"abs", kOne, [](double a, double, double) { return std::fabs(a); }},
    {"clamp", kBounded, clamped},
    {"clip", kBounded, clamped},
    {"clamp_min", kBounded, clamped},
    {"clamp_max", {{{"self"}, {"max"}}}, [](double a, double b, double) { return std::min(a, b); }},
    {"eq", kTwo, [](double a, double b, double) { return a == b ? 1.0 : 0.0; }},
    {"ne", kTwo, differs},
    {"lt", kTwo, [](double a, double b, double) { return a < b ? 1.0 : 0.0; }},
    {"le", kTwo, [](double a, double b, double) { return a <= b ? 1.0 : 0.0; }},
    {"gt", kTwo, [](double a, double b, double) { return a > b ? 1.0 : 0.0; }},
    {"ge", kTwo, [](double a, double b, double) { return a >= b ? 1.0 : 0.0; }},
    {"where",
     {{{"condition"}, {"self"}, {"other"}}},
     [](double a, double b, double c) { return a != 0 ? b : c; }},
    {"masked_fill",
     {{{"self"}, {"mask"}, {"value"}}},
     [](double a, double b, double c) { return b != 0 ? c : a; }},
};

// The operand that a result is made from. PyTorch's regression losses first broadcast their two.
std::optional<ValueRef> source_of(const Operation& operation, ValueRef result) {
  if (name_of(operation) != "broadcast_tensors") return argument<ValueRef>(operation, 0, "self");
  const Argument::List tensors = argument<Argument::List>(operation, 0, "tensors").value_or(Argument::List());
  const auto index =
      static_cast<size_t>(std::ranges::find(operation.results, result) - operation.results.begin());
  const ValueRef* source = index < tensors.size() ? std::get_if<ValueRef>(&tensors[index].value) : nullptr;
  return source != nullptr ? std::optional(*source) : std::nullopt;
}

bool keeps_axes(const Operation& operation) {
  return is_among(operation,
                  {"broadcast_tensors", "to", "_to", "clone", "contiguous", "alias", "detach", "type_as"});
}

bool moves_axes(const Operation& operation) {
  return is_among(operation, {"view", "view_as", "reshape", "reshape_as", "_unsafe_view", "flatten",
                              "squeeze", "movedim", "unsqueeze", "permute", "transpose"});
}

std::optional<double> number_in(const Argument* given) {
  if (given == nullptr) return std::nullopt;
  if (const auto* real = std::get_if<double>(&given->value)) return *real;
  if (const auto* whole = std::get_if<int64_t>(&given->value)) return static_cast<double>(*whole);
  return std::nullopt;
}

// How many positions a slice leaves out at each end. An end that follows a free size counts as none.
struct Slice {
  int64_t skipped = 0;
  int64_t dropped = 0;
  bool is_whole = false;
};

std::optional<Slice> slice_in(const Operation& operation) {
  const Argument* start = find_argument(operation, 2, "start");
  const double skipped = start != nullptr ? number_in(start).value_or(-1) : 0;
  if (name_of(operation) != "slice" || skipped < 0 || skipped > kMaxElements ||
      argument<int64_t>(operation, 4, "step").value_or(1) != 1)
    return std::nullopt;
  const Argument* stop = find_argument(operation, 3, "end");
  const double end = stop != nullptr ? number_in(stop).value_or(0) : kNoBound;
  return Slice{static_cast<int64_t>(skipped), static_cast<int64_t>(std::clamp<double>(-end, 0, kMaxElements)),
               skipped == 0 && end >= kMaxElements};
}

// Whether it appends to the last axis only labels that the loss ignores, as Hugging Face's losses do.
bool pads_end(const Operation& operation) {
  const bool has_mode = name_of(operation) == "pad";
  if (!has_mode && name_of(operation) != "constant_pad_nd") return false;
  const std::optional<Argument::List> sizes = argument<Argument::List>(operation, 1, "pad");
  return sizes && sizes->size() == 2 && number_in(sizes->data()) == 0 &&
         number_in(find_argument(operation, has_mode ? 3 : 2, "value")) < 0;
}

class FormulaReader {
 public:
  FormulaReader(const Tracer& tracer, const ProgramInput& target) : tracer_(tracer), target_(target) {}

  std::optional<LabelRoute> read(ValueRef value) {
    if (!term_of(value, {}) || !alignment_) return std::nullopt;
    return LabelRoute{formula_, *alignment_};
  }

 private:
  using Term = LabelFormula::Term;

  // `alignment` is that of the slices between this value and the loss.
  std::optional<Term> term_of(std::optional<ValueRef> value, Alignment alignment) {
    if (value == target_.value) {
      if (alignment_.value_or(alignment) != alignment) return std::nullopt;
      alignment_ = alignment;
      return LabelFormula::kLabel;
    }
    const Operation* operation = tracer_.producer(value);
    if (operation == nullptr || ++visits_ > kMaxRouteLength) return std::nullopt;
    const std::optional<ValueRef> source = source_of(*operation, *value);
    if (const std::optional<Slice> slice = slice_in(*operation)) {
      const int64_t axis = argument<int64_t>(*operation, 1, "dim").value_or(0);
      if (!slice->is_whole && (target_.spec.shape.size() != 2 || std::abs(axis) != 1)) return std::nullopt;
      alignment.skipped_labels += slice->skipped;
      alignment.dropped_labels += slice->dropped;
      return term_of(source, alignment);
    }
    if (pads_end(*operation)) return term_of(source, alignment);
    if (keeps_axes(*operation)) return converted(term_of(source, alignment), *operation);
    if (moves_axes(*operation) || (name_of(*operation) == "select" && has_one_label()))
      return alignment == Alignment() ? term_of(source, alignment) : std::nullopt;
    return call_of(*operation, alignment);
  }

  std::optional<Term> call_of(const Operation& operation, const Alignment& alignment) {
    const Elementwise* known = std::ranges::find(kElementwise, name_of(operation), &Elementwise::name);
    if (known == std::end(kElementwise)) return std::nullopt;
    std::array<Term, 3> operands{};
    for (size_t i = 0; i < operands.size() && !known->parameters[i].name.empty(); ++i) {
      const auto& [name, default_value] = known->parameters[i];
      const Argument* given = find_argument(operation, i, name);
      const double number = given != nullptr ? number_in(given).value_or(kRequired) : default_value;
      const std::optional<Term> term = std::isnan(number)
                                           ? term_of(argument<ValueRef>(operation, i, name), alignment)
                                           : formula_.constant(number);
      if (!term) return std::nullopt;
      operands[i] = *term;
    }
    return formula_.call(known->function, operands);
  }

  std::optional<Term> converted(std::optional<Term> term, const Operation& operation) {
    const std::optional<DType> type = argument<DType>(operation, 1, "dtype");
    if (!term || !type || is_floating(*type)) return term;
    if (*type == DType::kBool)
      return formula_.call([](double a, double, double) { return differs(a, 0, 0); }, {*term});
    if (*term == LabelFormula::kLabel && !is_floating(target_.spec.dtype)) return term;
    return formula_.call([](double a, double, double) { return std::trunc(a); }, {*term});
  }

  bool has_one_label() const {
    const std::vector<Size>& shape = target_.spec.shape;
    return shape.size() == 2 && shape[1].is_fixed() && shape[1].constant == 1;
  }

  const Tracer& tracer_;
  const ProgramInput& target_;
  LabelFormula formula_;
  std::optional<Alignment> alignment_;  // empty until the target is reached
  size_t visits_ = 0;
};

// Takes the route one operation further back, or says that it ends here.
bool extend(ScoreRoute& route, const Operation& operation) {
  constexpr double kLargestGuard = 1e-3;  // added so that a logarithm stays finite
  const std::optional<double> operand = number_in(find_argument(operation, 1, "other"));
  const auto changes_form = [&](OutputForm from, OutputForm to) {
    route.source_form = from;
    route.value_form = route.value_form.value_or(to);
  };
  if (const std::optional<Slice> slice = slice_in(operation)) {
    route.is_sliced = route.is_sliced || !slice->is_whole;
    route.skipped += slice->skipped;
  } else if (moves_axes(operation)) {
    route.is_rearranged = true;
  } else if (name_of(operation) == "select") {
    route.is_rearranged = route.is_selected = true;
  } else if (is_among(operation, {"softmax", "_softmax", "log_softmax", "_log_softmax"})) {
    const bool is_log = is_among(operation, {"log_softmax", "_log_softmax"});
    changes_form(OutputForm::kLogits, is_log ? OutputForm::kLogits : OutputForm::kProbabilities);
    route.softmax_axis = argument<int64_t>(operation, 1, "dim");
  } else if (name_of(operation) == "sigmoid") {
    changes_form(OutputForm::kLogits, OutputForm::kProbabilities);
  } else if (name_of(operation) == "log") {
    changes_form(OutputForm::kProbabilities, OutputForm::kLogits);
  } else if (is_among(operation, {"mul", "div"}) && operand > 0) {
    route.is_rescaled = true;
  } else {
    return keeps_axes(operation) || is_among(operation, {"clamp", "clip", "clamp_min", "clamp_max"}) ||
           (name_of(operation) == "add" && operand && std::fabs(*operand) < kLargestGuard);
  }
  return true;
}

bool uses_any(const Argument& given, const std::vector<bool>& marks) {
  if (const auto* value = std::get_if<ValueRef>(&given.value))
    return marks[static_cast<size_t>(value->index)];
  const auto* list = std::get_if<Argument::List>(&given.value);
  return list != nullptr &&
         std::ranges::any_of(*list, [&](const Argument& item) { return uses_any(item, marks); });
}

}  // namespace

std::string_view name_of(const Operation& operation) {
  constexpr std::string_view kCopy = "_copy";
  std::string_view name = std::string_view(operation.op).substr(operation.op.find('.') + 1);
  name = name.substr(0, name.find('.'));
  return name.ends_with(kCopy) ? name.substr(0, name.size() - kCopy.size()) : name;
}

bool is_among(const Operation& operation, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name_of(operation)) > 0;
}

const Argument* find_argument(const Operation& operation, size_t position, std::string_view name) {
  for (size_t i = 0; i < operation.arguments.size(); ++i) {
    const NamedArgument& given = operation.arguments[i];
    if (given.name.empty() ? i != position : given.name != name) continue;
    return std::holds_alternative<std::monostate>(given.argument.value) ? nullptr : &given.argument;
  }
  return nullptr;
}

Tracer::Tracer(const Program& program) : program_(program), producers_(value_count(program)) {
  for (const Operation& operation : program.operations) {
    for (const ValueRef result : operation.results)
      producers_[static_cast<size_t>(result.index)] = &operation;
  }
}

const Operation* Tracer::producer(std::optional<ValueRef> value) const {
  return value ? producers_[static_cast<size_t>(value->index)] : nullptr;
}

std::optional<LabelRoute> Tracer::route_from(const ProgramInput& target,
                                             std::optional<ValueRef> value) const {
  return value ? FormulaReader(*this, target).read(*value) : std::nullopt;
}

std::vector<ScoreRoute> Tracer::routes_to(std::optional<ValueRef> value) const {
  std::vector<ScoreRoute> routes;
  for (ScoreRoute route; value && routes.size() < kMaxRouteLength;) {
    route.source = *value;
    routes.push_back(route);
    const Operation* operation = producer(value);
    if (operation == nullptr || !extend(route, *operation)) break;
    value = source_of(*operation, *value);
  }
  return routes;
}

std::vector<bool> Tracer::dependents_of(std::span<const ProgramInput* const> sources) const {
  std::vector<bool> marks(producers_.size());
  for (const ProgramInput* source : sources) marks[static_cast<size_t>(source->value.index)] = true;
  const auto is_marked = [&](const NamedArgument& given) { return uses_any(given.argument, marks); };
  for (const Operation& operation : program_.operations) {
    if (std::ranges::none_of(operation.arguments, is_marked) ||
        is_among(operation, {"sym_size", "sym_numel"}))
      continue;
    for (const ValueRef result : operation.results) marks[static_cast<size_t>(result.index)] = true;
  }
  return marks;
}

}  // namespace redpoll::loss_trace

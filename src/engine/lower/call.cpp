#include "engine/lower/call.h"

#include <algorithm>

#include "base/overloaded.h"
#include "engine/lower/operation_facts.h"

namespace redpoll::lower {
namespace {

// Every integer up to this is a double.
constexpr int64_t kLargestExact = int64_t{1} << 53;

int64_t as_integer(std::string_view name, const Datum& datum) {
  if (const bool* flag = std::get_if<bool>(&datum)) return *flag ? 1 : 0;
  const int64_t* integer = std::get_if<int64_t>(&datum);
  require(integer != nullptr, "argument '", name, "' must be an integer that does not depend on the data");
  return *integer;
}

double as_real(std::string_view name, const Datum& datum) {
  if (const double* real = std::get_if<double>(&datum)) return *real;
  require(!std::holds_alternative<Value>(datum), "argument '", name,
          "' must be a number that does not depend on the data");
  return static_cast<double>(as_integer(name, datum));
}

}  // namespace

const Argument* Call::find(std::string_view name) const {
  RP_CHECK(position_of(name, parameters_).has_value());
  return find_argument(operation_, name, parameters_);
}

bool Call::has(std::string_view name) const {
  const Argument* argument = find(name);
  if (argument == nullptr || std::holds_alternative<std::monostate>(argument->value)) return false;
  const auto* ref = std::get_if<ValueRef>(&argument->value);
  return ref == nullptr || !std::holds_alternative<std::monostate>(environment_.read(*ref));
}

Datum Call::evaluate(std::string_view name, const Argument& argument) const {
  return std::visit(Overloaded{[&](ValueRef ref) { return environment_.read(ref); },
                               [&]<class T>(const T& literal) -> Datum {
                                 if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::monostate>)
                                   return literal;
                                 refuse("argument '", name, "' must be a tensor or a number");
                               }},
                    argument.value);
}

Datum Call::datum(std::string_view name) const {
  require(has(name), "argument '", name, "' is missing");
  return evaluate(name, *find(name));
}

std::vector<Datum> Call::list(std::string_view name) const {
  if (!has(name)) return {};
  const auto* items = std::get_if<Argument::List>(&find(name)->value);
  if (items == nullptr) return {datum(name)};
  return map_each(*items, [&](const Argument& item) { return evaluate(name, item); });
}

Value Call::as_tensor(std::string_view name, const Datum& datum) const {
  if (const Value* value = std::get_if<Value>(&datum)) return *value;
  if (const double* real = std::get_if<double>(&datum)) return splat(graph_, *real, {kFloat, {}});
  const int64_t integer = as_integer(name, datum);
  if (integer > kLargestExact || integer < -kLargestExact)
    return constant(graph_, Tensor::of<int64_t>({}, {integer}));
  return splat(graph_, static_cast<double>(integer),
               {std::holds_alternative<bool>(datum) ? kBool : kInt, {}});
}

Value Call::tensor(std::string_view name) const { return as_tensor(name, datum(name)); }

Values Call::tensors(std::string_view name) const {
  return map_each(list(name), [&](const Datum& item) {
    return std::holds_alternative<std::monostate>(item) ? Value() : as_tensor(name, item);
  });
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  return fallback && !has(name) ? *fallback : as_integer(name, datum(name));
}

double Call::real(std::string_view name, std::optional<double> fallback) const {
  return fallback && !has(name) ? *fallback : as_real(name, datum(name));
}

bool Call::flag(std::string_view name, std::optional<bool> fallback) const {
  return fallback && !has(name) ? *fallback : as_integer(name, datum(name)) != 0;
}

std::string Call::string(std::string_view name, std::string_view fallback) const {
  if (!has(name)) return std::string(fallback);
  const auto* given = std::get_if<std::string>(&find(name)->value);
  require(given != nullptr, "argument '", name, "' must be a string");
  return *given;
}

std::optional<DType> Call::dtype(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  const auto* type = std::get_if<DType>(&find(name)->value);
  require(type != nullptr, "argument '", name, "' must be an element type");
  return *type;
}

Shape Call::integers(std::string_view name) const {
  Shape numbers;
  for (const Datum& item : list(name)) {
    numbers.push_back(as_integer(name, item));
    // Lists hold sizes, axes and paddings. With this bound, sums and products of two cannot overflow.
    require(numbers.back() >= -kMaxElements && numbers.back() <= kMaxElements, "argument '", name, "' holds ",
            numbers.back(), ", which is out of range");
  }
  return numbers;
}

std::vector<double> Call::reals(std::string_view name) const {
  return map_each(list(name), [&](const Datum& item) { return as_real(name, item); });
}

Shape Call::per_axis(std::string_view name, size_t count, const Shape& fallback) const {
  Shape numbers = integers(name);
  if (numbers.empty()) numbers = fallback;
  if (numbers.size() == 1) numbers.resize(count, numbers[0]);
  require(numbers.size() == count, "argument '", name, "' must have ", count, " numbers, but is ", numbers);
  return numbers;
}

int64_t Call::axis(std::string_view name, Value x, std::optional<int64_t> fallback) const {
  return wrap_axis(integer(name, fallback), std::max<int64_t>(x.rank(), 1));
}

Axes Call::axes(std::string_view name, Value x) const {
  Axes given = integers(name);
  if (given.empty() || x.rank() == 0) return all_axes(x.rank());
  for (int64_t& one : given) one = wrap_axis(one, x.rank());
  std::sort(given.begin(), given.end());
  require(std::adjacent_find(given.begin(), given.end()) == given.end(), "argument '", name,
          "' repeats an axis");
  return given;
}

Value Call::uniform(const Shape& shape) const {
  return graph_.add_one(Uniform{static_cast<int32_t>(graph_.value_count()), shape});
}

void Call::assign(std::string_view name, Value value) const {
  const auto* ref = has(name) ? std::get_if<ValueRef>(&find(name)->value) : nullptr;
  require(ref != nullptr, "argument '", name, "' must be a tensor");
  environment_.assign(*ref, value);
}

}  // namespace redpoll::lower

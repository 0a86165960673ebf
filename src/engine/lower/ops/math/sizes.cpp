// Python's arithmetic on sizes. They are known here, so none of it reaches the graph, unless an operand was
// read from a tensor by `item`.
#include <cmath>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

bool is_real(const Call& c, std::string_view name) { return std::holds_alternative<double>(c.datum(name)); }

template <class Number>
Number divisor(Number b) {
  require(b != 0, "a size is divided by zero");
  return b;
}

// The estimate tells whether the exact result can be computed at all.
void require_fits(double estimate) {
  require(std::abs(estimate) < 0x1p63, "a size of ", estimate, " is too large");
}

int64_t whole(double real) {
  require_fits(real);
  return static_cast<int64_t>(real);
}

int64_t unless_overflow(bool overflowed, const int64_t& result) {
  require(!overflowed, "a size is too large for 64 bits");
  return result;
}

int64_t add(int64_t a, int64_t b) { return unless_overflow(__builtin_add_overflow(a, b, &a), a); }
int64_t subtract(int64_t a, int64_t b) { return unless_overflow(__builtin_sub_overflow(a, b, &a), a); }
int64_t multiply(int64_t a, int64_t b) { return unless_overflow(__builtin_mul_overflow(a, b, &a), a); }

template <class Number>
Number with_sign_of(Number rest, Number b) {
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t modulo(int64_t a, int64_t b) { return divisor(b) == -1 ? 0 : with_sign_of(a % b, b); }
double modulo(double a, double b) { return with_sign_of(std::fmod(a, divisor(b)), b); }
int64_t quotient(int64_t a, int64_t b) {
  return b == -1 ? subtract(0, a) : subtract(a, modulo(a, b)) / divisor(b);
}
double quotient(double a, double b) { return std::round((a - modulo(a, b)) / b); }

Datum raised(int64_t base, int64_t exponent) {
  if (exponent < 0) return std::pow(static_cast<double>(divisor(base)), static_cast<double>(exponent));
  if (exponent == 0) return int64_t{1};
  const int64_t root = std::get<int64_t>(raised(base, exponent / 2));
  return multiply(multiply(root, root), exponent % 2 == 1 ? base : 1);
}

int64_t shift_of(const Call& c) {
  require(c.integer("b") >= 0 && c.integer("b") < 63, "a size cannot be shifted by ", c.integer("b"),
          " bits");
  return int64_t{1} << c.integer("b");
}

// One operator for each kind of operand.
struct Binary {
  Datum (*of_integers)(int64_t, int64_t);
  Datum (*of_reals)(double, double);
  Value (*of_tensors)(Value, Value);
};

void define_operator(Table& table, std::string_view name, Binary binary) {
  table.define(name, "a, b", [binary](const Call& c) -> Datum {
    if (c.is_tensor("a") || c.is_tensor("b")) return binary.of_tensors(c.tensor("a"), c.tensor("b"));
    if (is_real(c, "a") || is_real(c, "b")) return binary.of_reals(c.real("a"), c.real("b"));
    return binary.of_integers(c.integer("a"), c.integer("b"));
  });
}

template <class Formula>
void define_comparison(Table& table, std::string_view name, Formula /*of_numbers*/,
                       Value (*of_tensors)(Value, Value)) {
  const auto of_numbers = [](auto a, auto b) -> Datum { return Formula()(a, b); };
  define_operator(table, name, {of_numbers, of_numbers, of_tensors});
}

void define_rounding(Table& table, std::string_view names, Value (*of_tensor)(Value),
                     double (*of_real)(double)) {
  table.define(names, "a", [=](const Call& c) -> Datum {
    if (c.is_tensor("a"))
      return c.tensor("a").dtype() == kFloat ? cast(of_tensor(c.tensor("a")), kInt)
                                             : cast(c.tensor("a"), kInt);
    return is_real(c, "a") ? whole(of_real(c.real("a"))) : c.integer("a");
  });
}

void define_binary_operators(Table& table) {
  using I = int64_t;
  // clang-format off
  define_operator(table, "operator.add", {[](I a, I b) -> Datum { return add(a, b); },
                                          [](double a, double b) -> Datum { return a + b; },
                                          [](Value a, Value b) { return a + b; }});
  define_operator(table, "operator.sub", {[](I a, I b) -> Datum { return subtract(a, b); },
                                          [](double a, double b) -> Datum { return a - b; },
                                          [](Value a, Value b) { return a - b; }});
  define_operator(table, "operator.mul", {[](I a, I b) -> Datum { return multiply(a, b); },
                                          [](double a, double b) -> Datum { return a * b; },
                                          [](Value a, Value b) { return a * b; }});
  define_operator(table, "operator.pow", {raised,
                                          [](double a, double b) -> Datum { return std::pow(a, b); },
                                          [](Value a, Value b) { return power(a, b); }});
  // clang-format on
  const auto ratio = [](auto a, auto b) -> Datum {
    return static_cast<double>(a) / static_cast<double>(divisor(b));
  };
  const auto floored = [](auto a, auto b) -> Datum { return quotient(a, b); };
  const auto rest = [](auto a, auto b) -> Datum { return modulo(a, b); };
  const auto larger = [](auto a, auto b) -> Datum { return std::max(a, b); };
  const auto smaller = [](auto a, auto b) -> Datum { return std::min(a, b); };
  define_operator(table, "operator.truediv", {ratio, ratio, [](Value a, Value b) { return a / b; }});
  define_operator(table, "operator.floordiv", {floored, floored, floor_divide});
  define_operator(table, "operator.mod", {rest, rest, remainder});
  define_operator(table, "operator.sym_max",
                  {larger, larger, [](Value a, Value b) { return maximum(a, b); }});
  define_operator(table, "operator.sym_min",
                  {smaller, smaller, [](Value a, Value b) { return minimum(a, b); }});

  define_comparison(table, "operator.eq", std::equal_to(), [](Value a, Value b) { return equal(a, b); });
  define_comparison(table, "operator.ne", std::not_equal_to(),
                    [](Value a, Value b) { return not_equal(a, b); });
  define_comparison(table, "operator.lt", std::less(), [](Value a, Value b) { return a < b; });
  define_comparison(table, "operator.le", std::less_equal(), [](Value a, Value b) { return a <= b; });
  define_comparison(table, "operator.gt", std::greater(), [](Value a, Value b) { return a > b; });
  define_comparison(table, "operator.ge", std::greater_equal(), [](Value a, Value b) { return a >= b; });
}

// On booleans it is logic, and on integers it works on their bits.
void define_bitwise(Table& table, std::string_view name, Value (*of_booleans)(Value, Value),
                    int64_t (*of_integers)(int64_t, int64_t)) {
  table.define(name, "a, b", [=](const Call& c) -> Datum {
    if (!c.is_tensor("a") && !c.is_tensor("b")) return of_integers(c.integer("a"), c.integer("b"));
    if (c.tensor("a").dtype() != kBool && c.tensor("b").dtype() != kBool)
      refuse_unsupported("taking bits of an `item`");
    return of_booleans(c.tensor("a"), c.tensor("b"));
  });
}

void define_other_operators(Table& table) {
  define_bitwise(table, "operator.and_", logical_and, [](int64_t a, int64_t b) { return a & b; });
  define_bitwise(table, "operator.or_", logical_or, [](int64_t a, int64_t b) { return a | b; });
  define_rounding(table, "operator.floor", floor, [](double a) { return std::floor(a); });
  define_rounding(table, "operator.ceil", ceil, [](double a) { return std::ceil(a); });
  define_rounding(table, "operator.trunc operator.sym_int", trunc, [](double a) { return std::trunc(a); });
  define_rounding(table, "operator.round", round, [](double a) { return std::nearbyint(a); });
  table.define("operator.pos", "a", [](const Call& c) { return c.datum("a"); });
  table.define("operator.lshift", "a, b",
               [](const Call& c) { return Datum(multiply(c.integer("a"), shift_of(c))); });
  table.define("operator.rshift", "a, b",
               [](const Call& c) { return Datum(quotient(c.integer("a"), shift_of(c))); });
  table.define("operator.neg", "a", [](const Call& c) -> Datum {
    if (c.is_tensor("a")) return -c.tensor("a");
    return is_real(c, "a") ? Datum(-c.real("a")) : Datum(subtract(0, c.integer("a")));
  });
  table.define("operator.not_ operator.sym_not", "a", [](const Call& c) {
    return c.is_tensor("a") ? Datum(logical_not(c.tensor("a"))) : Datum(c.real("a") == 0);
  });
  table.define("operator.sym_float", "a",
               [](const Call& c) { return c.is_tensor("a") ? Datum(c.floats("a")) : Datum(c.real("a")); });
  table.define("operator.sym_sqrt", "a", [](const Call& c) {
    return c.is_tensor("a") ? Datum(sqrt(c.tensor("a"))) : Datum(std::sqrt(c.real("a")));
  });
  table.define("operator.sym_ite", "a, b, c", [](const Call& c) {
    return c.is_tensor("a") ? Datum(where(c.tensor("a"), c.tensor("b"), c.tensor("c")))
                            : c.datum(c.flag("a") ? "b" : "c");
  });
}

}  // namespace

void define_sizes(Table& table) {
  table.define("sym_size.int", "self, dim",
               [](const Call& c) { return Datum(c.tensor("self").size(c.integer("dim"))); });
  table.define("sym_numel", "self", [](const Call& c) { return Datum(c.tensor("self").count()); });
  define_unary(table, "item _local_scalar_dense", [](Value x) { return detach(reshape(x, {})); });
  define_binary_operators(table);
  define_other_operators(table);

  // What export asserts about shapes is checked when a batch is bound.
  table.define(
      "_assert_tensor_metadata _assert_scalar _assert_async _assert_async.msg sym_constrain_range "
      "sym_constrain_range_for_size",
      "", [](const Call&) { return Results(); });
}

}  // namespace redpoll::lower

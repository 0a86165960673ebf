// One operation of a program, as its lowering sees it: arguments by name, checked and converted.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/graph/ops.h"
#include "engine/lower/environment.h"
#include "engine/model/program.h"

namespace redpoll::lower {

using namespace graph;

/// What a lowering returns: a tensor, several, or a number.
struct Results {
  Results() = default;
  [[gnu::noinline]] Results(Value value) : data{value} {}
  Results(const Values& values) : data(values.begin(), values.end()) {}
  Results(Datum number) : data{number} {}

  std::vector<Datum> data;
};

/// Each reader throws Refusal for an argument of the wrong kind, or for one that is absent and has no
/// `fallback`. None counts as absent.
class Call {
 public:
  /// `parameters` are the names of the operator's arguments in order, as "self, other, alpha".
  Call(Graph& graph, Environment& environment, const Operation& operation, std::string_view parameters)
      : graph_(graph), environment_(environment), operation_(operation), parameters_(parameters) {}

  Graph& graph() const { return graph_; }
  bool has(std::string_view name) const;
  Datum datum(std::string_view name) const;
  /// Whether it is a tensor, and not a plain number.
  bool is_tensor(std::string_view name) const { return std::holds_alternative<Value>(datum(name)); }

  /// A number becomes a scalar.
  Value tensor(std::string_view name) const;
  Value floats(std::string_view name) const { return cast(tensor(name), kFloat); }
  /// None if absent.
  Value optional_tensor(std::string_view name) const { return has(name) ? tensor(name) : Value(); }
  /// An item that is None is none.
  Values tensors(std::string_view name) const;

  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const;
  double real(std::string_view name, std::optional<double> fallback = {}) const;
  bool flag(std::string_view name, std::optional<bool> fallback = {}) const;
  std::string string(std::string_view name, std::string_view fallback) const;
  std::optional<DType> dtype(std::string_view name = "dtype") const;
  /// Empty if absent; one number counts as a list.
  Shape integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  /// One number for each of `count` axes, from as many or from one.
  Shape per_axis(std::string_view name, size_t count, const Shape& fallback = {}) const;
  /// An axis of `x`, counted from the front. A scalar has axis 0, as in PyTorch.
  int64_t axis(std::string_view name, Value x, std::optional<int64_t> fallback = {}) const;
  /// Distinct axes of `x`, in order; all of them if the list is absent or empty.
  Axes axes(std::string_view name, Value x) const;

  // The commonest readers for a literal, whose length their hundreds of callers then need not pass.
  [[gnu::noinline]] Value tensor(const char* name) const { return tensor(std::string_view(name)); }
  [[gnu::noinline]] Value floats(const char* name) const { return floats(std::string_view(name)); }
  [[gnu::noinline]] bool has(const char* name) const { return has(std::string_view(name)); }
  [[gnu::noinline]] Shape integers(const char* name) const { return integers(std::string_view(name)); }

  /// Random numbers in [0, 1), unrelated to any others.
  Value uniform(const Shape& shape) const;
  /// Changes an argument in place.
  void assign(std::string_view name, Value value) const;

 private:
  const Argument* find(std::string_view name) const;
  Datum evaluate(std::string_view name, const Argument& argument) const;
  std::vector<Datum> list(std::string_view name) const;
  Value as_tensor(std::string_view name, const Datum& datum) const;

  Graph& graph_;
  Environment& environment_;
  const Operation& operation_;
  std::string_view parameters_;
};

/// For a valid call that PyTorch can run and we cannot. The parts name it.
template <class... Parts>
[[noreturn]] void refuse_unsupported(const Parts&... parts) {
  throw Refusal{unsupported(parts..., " is not supported")};
}

}  // namespace redpoll::lower

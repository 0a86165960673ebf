#include "formats/pte/pooling_gradient.h"

#include <array>

namespace redpoll::pte {
namespace {

enum Position : uint8_t {
  kGradient,
  kInput,
  kWindow,
  kStride,
  kPadding,
  kCeilMode,
  kCountsPadding,
  kDivisor
};

using Pair = std::array<int64_t, 2>;

// One number stands for both axes.
std::optional<Pair> pair_of(const Argument& argument) {
  const auto* items = std::get_if<Argument::List>(&argument.value);
  if (items == nullptr || items->empty() || items->size() > 2) return std::nullopt;
  const auto* first = std::get_if<int64_t>(&items->front().value);
  const auto* last = std::get_if<int64_t>(&items->back().value);
  if (first == nullptr || last == nullptr) return std::nullopt;
  return Pair{*first, *last};
}

template <class T>
Argument list_of(std::initializer_list<T> numbers) {
  Argument::List items;
  for (const T number : numbers) items.push_back({number});
  return {std::move(items)};
}

Operation operation_of(std::string op, std::initializer_list<Argument> arguments) {
  Operation operation{.op = std::move(op)};
  for (const Argument& argument : arguments) operation.arguments.push_back({"", argument});
  return operation;
}

}  // namespace

std::optional<ValueRef> emit_pooling_gradient(Dataflow& flow, const Operation& backward,
                                              const TensorInfo& pooled) {
  if (backward.arguments.size() != kDivisor + 1 || pooled.shape.size() != 4) return std::nullopt;
  const auto at = [&](Position position) -> const Argument& { return backward.arguments[position].argument; };
  const std::optional<Pair> window = pair_of(at(kWindow));
  const std::optional<Pair> stride =
      at(kStride) == Argument{Argument::List()} ? window : pair_of(at(kStride));
  const std::optional<Pair> padding = pair_of(at(kPadding));
  if (!window || !stride || !padding || at(kCeilMode) != Argument{false}) return std::nullopt;

  const auto [height, width] = *window;
  double divisor = static_cast<double>(height) * static_cast<double>(width);
  if (const auto* given = std::get_if<int64_t>(&at(kDivisor).value)) {
    divisor = static_cast<double>(*given);
  } else if (at(kDivisor) != Argument{} || (at(kCountsPadding) != Argument{true} && *padding != Pair{0, 0})) {
    return std::nullopt;
  }
  if (divisor == 0) return std::nullopt;

  const int64_t channels = pooled.shape[1];
  Operation fill =
      operation_of("aten.full.default", {list_of<int64_t>({channels, 1, height, width}), {1 / divisor}});
  fill.arguments.push_back({"dtype", {pooled.dtype}});
  const ValueRef weight = flow.emit(std::move(fill), 1).front();
  const Argument none;
  const Argument transposed{false};
  Operation convolution =
      operation_of("aten.convolution_backward.default",
                   {at(kGradient), at(kInput), Argument{weight}, none, list_of({(*stride)[0], (*stride)[1]}),
                    list_of({(*padding)[0], (*padding)[1]}), list_of<int64_t>({1, 1}), transposed,
                    list_of<int64_t>({0, 0}), Argument{channels}, list_of({true, false, false})});
  return flow.emit(std::move(convolution), 3).front();
}

}  // namespace redpoll::pte

// What a node calls, in any dialect, as one of our operators.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace redpoll::exported {

constexpr std::string_view kOperatorPrefix = "torch.ops.";
constexpr std::string_view kHigherOrderPrefix = "torch.ops.higher_order.";
constexpr std::string_view kGradientRegion = "wrap_with_set_grad_enabled";
constexpr std::string_view kAutocastRegion = "wrap_with_autocast";
constexpr std::string_view kCallDelegate = "torch.ops.higher_order.executorch_call_delegate";
constexpr std::string_view kAllocation = "memory.alloc";

struct NumberOperator {
  std::string_view ours;
  std::string_view atens;
};

/// ExecuTorch's loader takes these Python operators only as ATen's operators on plain numbers.
constexpr auto kAtenNumberOperators = std::to_array<NumberOperator>({
    {"operator.truediv", "aten.div.default"},
    {"operator.pow", "aten.pow.Scalar_Scalar"},
    {"operator.neg", "aten.neg.Scalar"},
    {"operator.floor", "aten.floor.Scalar"},
    {"operator.ceil", "aten.ceil.Scalar"},
});

/// "aten.add.Tensor" for that operator in the ATen, edge or backend dialect, and "operator.mul" for
/// "_operator.mul". A target that we do not know keeps its name, without the dialect.
std::string operator_of(std::string_view target);

struct Functional {
  std::string op;
  bool takes_dtype = false;  // which the other form learns from its out tensor
};

/// For an operator that writes into `out` arguments: "aten.add.Tensor" for "aten.add.out".
Functional functional_form(std::string_view op);

/// Whether we can run it, given suitable arguments.
bool is_known_target(std::string_view target);

}  // namespace redpoll::exported

#include "archives/exported/average_pool_gradient.h"

#include "archives/exported/operation_facts.h"

namespace redpoll::exported {
namespace {

Argument integer(int64_t number) { return {number}; }

Argument pair_of(int64_t number) { return {Argument::List(2, integer(number))}; }

}  // namespace

// Each window's gradient is divided as its sum was, and spread by a depthwise convolution with ones.
Result<bool> record_average_pool_gradient(const Operation& backward, Recorder& recorder) {
  if (backward.op != kAveragePoolGradient || backward.results.size() != 1) return false;
  const auto given = [&](std::string_view name) {
    const Argument* argument = find_argument(backward, name);
    return argument != nullptr ? *argument : Argument();
  };
  const auto* window = argument_as<Argument::List>(backward, "kernel_size");
  if (window == nullptr || window->empty() || given("ceil_mode") != Argument{false}) return false;
  const Argument stride = given("stride") == Argument{Argument::List()} ? Argument{*window} : given("stride");

  std::vector<Operation> steps;
  const auto call = [&](std::string_view op, const Argument::List& arguments, ValueRef result) {
    Operation step{text("aten.", op), {}, {result}, backward.module, backward.source};
    for (const Argument& argument : arguments) step.arguments.push_back({"", argument});
    steps.push_back(std::move(step));
    return Argument{result};
  };
  const Argument ones = call("ones_like.default", {given("self")}, recorder.new_tensor());
  const auto pool_ones = [&](const Argument& divisor) {
    return call("avg_pool2d.default",
                {ones, {*window}, stride, given("padding"), {false}, given("count_include_pad"), divisor},
                recorder.new_tensor());
  };
  const Argument means = pool_ones(given("divisor_override"));
  const Argument sums = pool_ones(integer(1));
  const Argument scale = call("div.Tensor", {means, sums}, recorder.new_tensor());
  const Argument scaled = call("mul.Tensor", {given("grad_output"), scale}, recorder.new_tensor());
  const Argument channels = call("sym_size.int", {ones, integer(1)}, recorder.new_number());
  const Argument shape{Argument::List{channels, integer(1), window->front(), window->back()}};
  const Argument weight = call("new_ones.default", {ones, shape}, recorder.new_tensor());
  const Argument only_input{Argument::List{{true}, {false}, {false}}};
  call("convolution_backward.default",
       {scaled,
        ones,
        weight,
        {},
        stride,
        given("padding"),
        pair_of(1),
        {false},
        pair_of(0),
        channels,
        only_input},
       backward.results[0]);
  steps.back().results.push_back(recorder.new_tensor());
  steps.back().results.push_back(recorder.new_tensor());
  for (Operation& step : steps) RP_TRY(recorder.record(std::move(step), true));
  return true;
}

}  // namespace redpoll::exported

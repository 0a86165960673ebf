// Elementwise fusion. Chains that feed one another become one, and a value that nothing else reads is no
// longer stored:
//
//   t = chain<add>(a, b); y = chain<tanh>(t)   ->   y = chain<add, tanh>(a, b)
#include <algorithm>

#include "engine/compile/passes.h"
#include "engine/compile/plan_passes/dataflow.h"

namespace redpoll::compile {
namespace {

// Builds one chain out of several that run over the same elements in the same order.
class ChainBuilder {
 public:
  explicit ChainBuilder(Shape shape) : shape_(std::move(shape)) {}

  // A value that an earlier part stores is passed to a later part directly, without going through memory.
  void append(const Instruction& part) {
    const auto& chain = std::get<Chain>(part.work);
    std::vector<int> numbers;
    for (const Access& input : part.inputs) numbers.push_back(number_of(refined(input, shape_)));
    for (Chain::Step step : chain.steps) {
      for (int& operand : step.operands) operand = numbers[operand];
      numbers.push_back(kFirstStep + static_cast<int>(chain_.steps.size()));
      chain_.steps.push_back(std::move(step));
    }
    for (size_t i = 0; i < part.outputs.size(); ++i) {
      outputs_.push_back(refined(part.outputs[i], shape_));
      chain_.stored.push_back(numbers[chain.stored[i]]);
    }
  }

  void drop_output(BufferId buffer) {
    const auto index = std::ranges::find(outputs_, buffer, &Access::buffer) - outputs_.begin();
    outputs_.erase(outputs_.begin() + index);
    chain_.stored.erase(chain_.stored.begin() + index);
  }

  bool fits() const {
    return inputs_.size() <= Chain::kMaxInputs && outputs_.size() <= Chain::kMaxOutputs &&
           chain_.steps.size() <= Chain::kMaxSteps;
  }

  Instruction finish(const Instruction& last) && {
    const auto renumber = [&](int& value) {
      if (value >= kFirstStep) value += static_cast<int>(inputs_.size()) - kFirstStep;
    };
    for (Chain::Step& step : chain_.steps) std::ranges::for_each(step.operands, renumber);
    std::ranges::for_each(chain_.stored, renumber);
    return {std::move(chain_), std::move(inputs_), std::move(outputs_), {}, last.origin, last.is_backward};
  }

 private:
  // Steps are numbered from here until the count of inputs is known.
  static constexpr int kFirstStep = 2 * Chain::kMaxInputs;

  int number_of(const Access& input) {
    const auto stored = std::ranges::find(outputs_, input);
    if (stored != outputs_.end()) return chain_.stored[stored - outputs_.begin()];
    const auto index = std::ranges::find(inputs_, input) - inputs_.begin();
    if (index == std::ssize(inputs_)) inputs_.push_back(input);
    return static_cast<int>(index);
  }

  Shape shape_;
  Chain chain_;
  std::vector<Access> inputs_;
  std::vector<Access> outputs_;
};

bool try_join(Plan& plan, Dataflow& flow, size_t earlier, size_t position) {
  const Instruction& producer = plan.steps[earlier];
  const Instruction& consumer = plan.steps[position];
  if (!producer.is<Chain>() || !flow.can_move_down(earlier, position)) return false;
  for (const Access& input : consumer.inputs) {
    if (flow.sole_writer(input.buffer) == earlier && !(input.is_row_major() && plan.covers(input)))
      return false;
  }
  const std::optional<Shape> shape = common_refinement(producer.outputs[0].shape, consumer.outputs[0].shape);
  if (!shape) return false;

  ChainBuilder builder(*shape);
  builder.append(producer);
  builder.append(consumer);
  if (!builder.fits()) return false;
  for (const Access& output : producer.outputs) {
    if (!flow.is_read_elsewhere(output.buffer, position)) builder.drop_output(output.buffer);
  }
  flow.merge(position, earlier, std::move(builder).finish(consumer));
  return true;
}

}  // namespace

void fuse_chains(Plan& plan) {
  Dataflow flow(plan);
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    if (!plan.steps[position].is<Chain>()) continue;
    for (size_t input = 0; input < plan.steps[position].inputs.size();) {
      const std::optional<size_t> writer = flow.sole_writer(plan.steps[position].inputs[input].buffer);
      input = writer && try_join(plan, flow, *writer, position) ? 0 : input + 1;
    }
  }
  flow.finish();
}

}  // namespace redpoll::compile

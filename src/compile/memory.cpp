#include <algorithm>

#include "compile/ranges.h"
#include "compile/stages.h"

namespace redpoll::compile {
namespace {

// A computed constant that only feeds other constants need not outlive the setup.
void place_constants(Plan& plan) {
  std::vector<bool> kept(plan.buffers.size());
  for (const Instruction& instruction : plan.steps) {
    for (const Access& input : instruction.inputs) kept[input.buffer] = true;
  }
  for (const PlanOutcome& outcome : plan.outcomes) kept[outcome.access.buffer] = true;
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    Buffer& buffer = plan.buffers[id];
    if (buffer.home != Home::kConstant) continue;
    if (kept[id] || buffer.content != nullptr) {
      buffer.offset = plan.constant_bytes;
      plan.constant_bytes += aligned(buffer.bytes);
    } else {
      buffer.home = Home::kArena;
    }
  }
}

// Walks instructions in order, taking a range at a buffer's first write and giving it back after its last
// use.
class ArenaPlanner {
 public:
  ArenaPlanner(Plan& plan, const std::vector<Instruction>& instructions)
      : plan_(plan), instructions_(instructions), last_use_(plan.buffers.size()), live_(plan.buffers.size()) {
    for (size_t position = 0; position < instructions.size(); ++position) {
      for (const Access& input : instructions[position].inputs) last_use_[input.buffer] = position;
      for (const Access& output : instructions[position].outputs) last_use_[output.buffer] = position;
    }
    for (const PlanOutcome& outcome : plan.outcomes) last_use_[outcome.access.buffer] = instructions.size();
  }

  void place(BufferId id) {
    Buffer& buffer = plan_.buffers[id];
    if (buffer.home != Home::kArena || live_[id]) return;
    buffer.offset = ranges_.take(aligned(buffer.bytes));
    live_[id] = true;
  }

  int64_t run() {
    for (size_t position = 0; position < instructions_.size(); ++position) {
      const Instruction& instruction = instructions_[position];
      work_in_place(instruction, position);
      for (const Access& output : instruction.outputs) place(output.buffer);
      for (const Access& input : instruction.inputs) release_if_dead(input.buffer, position);
      for (const Access& output : instruction.outputs) release_if_dead(output.buffer, position);
    }
    return ranges_.size();
  }

 private:
  // A result may overwrite an input that dies here, if each element is only read up to its own turn. That
  // holds for a chain's last step, and for the first input of a few kernels.
  void work_in_place(const Instruction& instruction, size_t position) {
    const bool is_chain = std::holds_alternative<Chain>(instruction.work);
    if (!is_chain && instruction.as<graph::NormalizeGradient>() == nullptr &&
        instruction.as<graph::Softmax>() == nullptr)
      return;
    const Access& output = is_chain ? instruction.outputs.back() : instruction.outputs[0];
    const BufferId result = output.buffer;
    if (plan_.buffers[result].home != Home::kArena || !output.is_row_major() || !plan_.covers(output)) return;
    for (const Access& input :
         std::span(instruction.inputs).first(is_chain ? instruction.inputs.size() : 1)) {
      const auto reads_otherwise = [&](const Access& other) {
        return other.buffer == input.buffer && other != input;
      };
      if (live_[input.buffer] && last_use_[input.buffer] == position && input.is_row_major() &&
          plan_.covers(input) && std::ranges::none_of(instruction.inputs, reads_otherwise)) {
        plan_.buffers[result].offset = plan_.buffers[input.buffer].offset;
        live_[input.buffer] = false;
        live_[result] = true;
        return;
      }
    }
  }

  void release_if_dead(BufferId id, size_t position) {
    if (!live_[id] || last_use_[id] != position) return;
    ranges_.give_back(plan_.buffers[id].offset, aligned(plan_.buffers[id].bytes));
    live_[id] = false;
  }

  Plan& plan_;
  const std::vector<Instruction>& instructions_;
  std::vector<size_t> last_use_;
  std::vector<bool> live_;
  Ranges ranges_;
};

}  // namespace

void plan_memory(Plan& plan) {
  place_constants(plan);
  const int64_t for_setup = ArenaPlanner(plan, plan.setup).run();
  ArenaPlanner planner(plan, plan.steps);
  for (const PlanInput& input : plan.inputs) planner.place(input.access.buffer);
  plan.arena_bytes = std::max(for_setup, planner.run());
}

}  // namespace redpoll::compile

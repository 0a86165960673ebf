// Buffer assignment by liveness. A buffer is live from its first write to its last use, and gets an arena
// offset that no other live buffer has:
//
//   a = f(x); b = g(a); c = h(b)   ->   c may take the bytes of a
//
// Chains, softmax and a normalisation's gradient may also write over an input that is dead after them.
#include <algorithm>
#include <limits>
#include <utility>

#include "engine/compile/passes.h"
#include "engine/compile/plan_passes/arena_allocator.h"

namespace redpoll::compile {
namespace {

// Gives the constants their offsets. A computed constant that only feeds other constants is a temporary of
// the setup, so it moves to the arena.
void assign_constants(Plan& plan) {
  std::vector<bool> kept(plan.buffers.size());
  for (const Instruction& instruction : plan.steps) {
    for (const Access& input : instruction.inputs) kept[input.buffer] = true;
  }
  for (const PlanOutcome& outcome : plan.outcomes) kept[outcome.access.buffer] = true;
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    Buffer& buffer = plan.buffers[id];
    if (buffer.space != Space::kConstant) continue;
    if (kept[id] || buffer.content != nullptr) {
      buffer.offset = plan.constant_bytes;
      plan.constant_bytes += aligned(buffer.bytes);
    } else {
      buffer.space = Space::kArena;
    }
  }
}

// Walks the instructions in order. It allocates a buffer at its first write, and releases it after its last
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

  void assign(BufferId id) {
    Buffer& buffer = plan_.buffers[id];
    if (buffer.space != Space::kArena || live_[id]) return;
    buffer.offset = allocator_.allocate(aligned(buffer.bytes));
    live_[id] = true;
  }

  int64_t run(const std::vector<ParallelSection>& sections) {
    size_t position = 0;
    for (const ParallelSection& section : sections) {
      walk(position, section.first);
      walk(section);
      position = section.end();
    }
    walk(position, instructions_.size());
    return allocator_.size();
  }

 private:
  void walk(size_t first, size_t end) {
    for (size_t position = first; position < end; ++position) {
      const Instruction& instruction = instructions_[position];
      work_in_place(instruction, position);
      for (const Access& output : instruction.outputs) assign(output.buffer);
      for (const Access& input : instruction.inputs) release_if_dead(input.buffer, position);
      for (const Access& output : instruction.outputs) release_if_dead(output.buffer, position);
    }
  }

  // Each branch gets a private part of the arena for its temporaries. All other buffers stay live through the
  // whole section.
  void walk(const ParallelSection& section) {
    std::vector<BufferId> ending;
    std::vector<std::pair<int64_t, int64_t>> branch_ranges;
    std::vector<std::set<BufferId>> owned(section.branches);
    for (size_t position = section.first; position < section.end(); ++position) {
      const size_t branch = (position - section.first) / section.branch_steps;
      for (const auto* accesses : {&instructions_[position].inputs, &instructions_[position].outputs}) {
        for (const Access& access : *accesses) {
          const BufferId id = access.buffer;
          if (plan_.buffers[id].space != Space::kArena) continue;
          if (!live_[id] && last_use_[id] < section.first + (branch + 1) * section.branch_steps) {
            owned[branch].insert(id);
            continue;
          }
          assign(id);
          if (last_use_[id] >= section.end()) continue;
          last_use_[id] = kAfterSection;
          ending.push_back(id);
        }
      }
    }
    for (size_t branch = 0, first = section.first; branch < section.branches;
         ++branch, first += section.branch_steps) {
      ArenaAllocator shared = std::exchange(allocator_, {});
      walk(first, first + section.branch_steps);
      const int64_t bytes = std::exchange(allocator_, std::move(shared)).size();
      branch_ranges.emplace_back(allocator_.allocate(bytes), bytes);
      for (const BufferId id : owned[branch]) plan_.buffers[id].offset += branch_ranges.back().first;
    }
    for (const auto& [start, bytes] : branch_ranges) allocator_.release(start, bytes);
    for (const BufferId id : ending) release_if_dead(id, kAfterSection);
  }

  // A result may overwrite an input that is dead after this instruction, if no element is read after it has
  // been written. That holds for a chain's last step, unless that is a sum, and for the first input of a few
  // kernels.
  void work_in_place(const Instruction& instruction, size_t position) {
    const auto* chain = instruction.as<Chain>();
    const bool is_chain = chain != nullptr;
    if (is_chain && chain->summed == std::ssize(instruction.outputs) - 1) return;
    if (!instruction.is<Chain, graph::NormalizeGradient, graph::Softmax>()) return;
    const Access& output = is_chain ? instruction.outputs.back() : instruction.outputs[0];
    const BufferId result = output.buffer;
    if (plan_.buffers[result].space != Space::kArena || live_[result] || !output.is_row_major() ||
        !plan_.covers(output))
      return;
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
    allocator_.release(plan_.buffers[id].offset, aligned(plan_.buffers[id].bytes));
    live_[id] = false;
  }

  static constexpr size_t kAfterSection = std::numeric_limits<size_t>::max();

  Plan& plan_;
  const std::vector<Instruction>& instructions_;
  std::vector<size_t> last_use_;
  std::vector<bool> live_;
  ArenaAllocator allocator_;
};

}  // namespace

int64_t assign_step_buffers(Plan& plan) {
  ArenaPlanner planner(plan, plan.steps);
  for (const PlanInput& input : plan.inputs) planner.assign(input.access.buffer);
  return planner.run(plan.sections);
}

void assign_buffers(Plan& plan) {
  assign_constants(plan);
  const int64_t for_setup = ArenaPlanner(plan, plan.setup).run({});
  plan.arena_bytes = std::max(for_setup, assign_step_buffers(plan));
}

}  // namespace redpoll::compile

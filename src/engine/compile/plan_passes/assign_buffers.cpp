#include <algorithm>
#include <limits>
#include <utility>

#include "engine/compile/plan_passes/arena_allocator.h"
#include "engine/compile/stages.h"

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

  int64_t run(const std::vector<Wave>& waves) {
    size_t position = 0;
    for (const Wave& wave : waves) {
      walk(position, wave.first);
      walk(wave);
      position = wave.end();
    }
    walk(position, instructions_.size());
    return ranges_.size();
  }

 private:
  void walk(size_t first, size_t end) {
    for (size_t position = first; position < end; ++position) {
      const Instruction& instruction = instructions_[position];
      work_in_place(instruction, position);
      for (const Access& output : instruction.outputs) place(output.buffer);
      for (const Access& input : instruction.inputs) release_if_dead(input.buffer, position);
      for (const Access& output : instruction.outputs) release_if_dead(output.buffer, position);
    }
  }

  // Each lane has a range to itself for what it makes and uses up. All else lives through the whole wave.
  void walk(const Wave& wave) {
    std::vector<BufferId> ending;
    std::vector<std::pair<int64_t, int64_t>> lane_ranges;
    std::vector<std::set<BufferId>> owned(wave.lanes);
    for (size_t position = wave.first; position < wave.end(); ++position) {
      const size_t lane = (position - wave.first) / wave.lane_steps;
      for (const auto* accesses : {&instructions_[position].inputs, &instructions_[position].outputs}) {
        for (const Access& access : *accesses) {
          const BufferId id = access.buffer;
          if (plan_.buffers[id].home != Home::kArena) continue;
          if (!live_[id] && last_use_[id] < wave.first + (lane + 1) * wave.lane_steps) {
            owned[lane].insert(id);
            continue;
          }
          place(id);
          if (last_use_[id] >= wave.end()) continue;
          last_use_[id] = kAfterWave;
          ending.push_back(id);
        }
      }
    }
    for (size_t lane = 0, first = wave.first; lane < wave.lanes; ++lane, first += wave.lane_steps) {
      Ranges shared = std::exchange(ranges_, {});
      walk(first, first + wave.lane_steps);
      const int64_t bytes = std::exchange(ranges_, std::move(shared)).size();
      lane_ranges.emplace_back(ranges_.take(bytes), bytes);
      for (const BufferId id : owned[lane]) plan_.buffers[id].offset += lane_ranges.back().first;
    }
    for (const auto& [start, bytes] : lane_ranges) ranges_.give_back(start, bytes);
    for (const BufferId id : ending) release_if_dead(id, kAfterWave);
  }

  // A result may overwrite an input that dies here, if each element is only read up to its own turn. That
  // holds for a chain's last step, unless that is a sum, and for the first input of a few kernels.
  void work_in_place(const Instruction& instruction, size_t position) {
    const auto* chain = std::get_if<Chain>(&instruction.work);
    const bool is_chain = chain != nullptr;
    if (is_chain && chain->summed == std::ssize(instruction.outputs) - 1) return;
    if (!is_chain && instruction.as<graph::NormalizeGradient>() == nullptr &&
        instruction.as<graph::Softmax>() == nullptr)
      return;
    const Access& output = is_chain ? instruction.outputs.back() : instruction.outputs[0];
    const BufferId result = output.buffer;
    if (plan_.buffers[result].home != Home::kArena || live_[result] || !output.is_row_major() ||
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
    ranges_.give_back(plan_.buffers[id].offset, aligned(plan_.buffers[id].bytes));
    live_[id] = false;
  }

  static constexpr size_t kAfterWave = std::numeric_limits<size_t>::max();

  Plan& plan_;
  const std::vector<Instruction>& instructions_;
  std::vector<size_t> last_use_;
  std::vector<bool> live_;
  Ranges ranges_;
};

}  // namespace

int64_t place_steps(Plan& plan) {
  ArenaPlanner planner(plan, plan.steps);
  for (const PlanInput& input : plan.inputs) planner.place(input.access.buffer);
  return planner.run(plan.waves);
}

void plan_memory(Plan& plan) {
  place_constants(plan);
  const int64_t for_setup = ArenaPlanner(plan, plan.setup).run({});
  plan.arena_bytes = std::max(for_setup, place_steps(plan));
}

}  // namespace redpoll::compile

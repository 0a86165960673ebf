// Scheduling. Each write to state moves up to the earliest position at which its inputs are ready, the old
// value has had its last read, and no later instruction can fail. So a gradient is used while it is in cache,
// and its buffer is freed early:
//
//   dw2 = ...; dw1 = ...; update(w2); update(w1)   ->   dw2 = ...; update(w2); dw1 = ...; update(w1)
#include <algorithm>
#include <iterator>

#include "engine/compile/passes.h"

namespace redpoll::compile {
namespace {

// The last instruction that can still fail. State changes only after it, so that a failed step changes
// nothing. Indices that an earlier instruction has checked against the same bound cannot fail again.
size_t last_fallible(const Plan& plan) {
  std::vector<std::vector<std::pair<const Access*, int64_t>>> checked(plan.buffers.size());
  size_t last = 0;
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    const Instruction& instruction = plan.steps[position];
    const Access* indices = instruction.indices();
    if (indices == nullptr) continue;
    const int64_t bound = instruction.index_bound();
    auto& earlier = checked[indices->buffer];
    if (std::ranges::none_of(
            earlier, [&](const auto& one) { return *one.first == *indices && one.second == bound; })) {
      earlier.emplace_back(indices, bound);
      last = position;
    }
  }
  return last;
}

}  // namespace

void schedule(Plan& plan) {
  const size_t barrier = last_fallible(plan);
  std::vector<size_t> last_read(plan.buffers.size());
  std::vector<size_t> last_write(plan.buffers.size());
  std::vector<std::vector<Instruction>> writes_after(plan.steps.size());
  std::vector<Instruction> rest;
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    Instruction& instruction = plan.steps[position];
    const BufferId target = instruction.outputs[0].buffer;
    if (plan.buffers[target].space == Space::kState) {
      size_t earliest = std::max(barrier, last_read[target]);
      for (const Access& input : instruction.inputs) earliest = std::max(earliest, last_write[input.buffer]);
      writes_after[earliest].push_back(std::move(instruction));
    } else {
      for (const Access& input : instruction.inputs) last_read[input.buffer] = position;
      for (const Access& output : instruction.outputs) last_write[output.buffer] = position;
      rest.push_back(std::move(instruction));
    }
  }

  plan.steps.clear();
  for (size_t position = 0; position < writes_after.size(); ++position) {
    if (position < rest.size()) plan.steps.push_back(std::move(rest[position]));
    std::ranges::move(writes_after[position], std::back_inserter(plan.steps));
  }
}

}  // namespace redpoll::compile

// Narrower saved activations. A large buffer that waits long for the backward pass waits in bfloat16:
//
//   a = f(x); b = g(a) ... da = g'(db, a)   ->   a = f(x); b = g(a); n = narrow(a) ... t = widen(n); da =
//   g'(db, t)
//
// This changes the gradients by about one part in 500, so it is the last means of meeting a ceiling.
#include <algorithm>

#include "engine/compile/passes.h"

namespace redpoll::compile {
namespace {

constexpr int64_t kMinNarrowedBytes = 16 * 1024;

// The uses of a buffer around the wait, by position.
struct Wait {
  std::optional<size_t> first_use;
  size_t last_forward = 0;
  size_t first_backward = 0;  // 0 for none
  size_t last_backward = 0;
  bool must_be_exact = false;

  // Not so for a mask that every layer reads, which would only gain a copy.
  bool is_long() const {
    return first_backward > last_forward && 2 * (first_backward - last_forward) > last_backward - *first_use;
  }
};

std::vector<Wait> find_waits(const Plan& plan) {
  std::vector<Wait> waits(plan.buffers.size());
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    const Instruction& step = plan.steps[position];
    for (const auto* accesses : {&step.inputs, &step.outputs}) {
      for (const Access& access : *accesses) {
        Wait& wait = waits[access.buffer];
        wait.first_use = wait.first_use.value_or(position);
        // A pool's argmax indices are floats.
        wait.must_be_exact |= access.dtype == graph::kInt ||
                              (accesses == &step.outputs && (step.is_backward || step.is<graph::MaxPool>()));
        if (step.is_backward && wait.first_backward == 0) wait.first_backward = position;
        (step.is_backward ? wait.last_backward : wait.last_forward) = position;
      }
    }
  }
  for (const PlanInput& input : plan.inputs) waits[input.access.buffer].must_be_exact = true;
  for (const PlanOutcome& outcome : plan.outcomes) waits[outcome.access.buffer].must_be_exact = true;
  return waits;
}

// The gradient of a maximum finds its element by equality, which rounding would break.
bool compares_values(const Instruction& step) {
  const auto* chain = step.as<Chain>();
  return step.is_backward && !step.is_repeated && chain != nullptr &&
         std::ranges::count(chain->steps, graph::Function::kEqual, &Chain::Step::function) > 0;
}

Access add_floats(Plan& plan, int64_t count) {
  plan.buffers.push_back({.bytes = count * element_bytes(graph::kFloat)});
  return {.buffer = static_cast<BufferId>(plan.buffers.size() - 1), .shape = {count}, .strides = {1}};
}

}  // namespace

void narrow_saved(Plan& plan) {
  if (std::ranges::any_of(plan.steps, compares_values)) return;
  const std::vector<Wait> waits = find_waits(plan);
  std::vector<std::vector<Instruction>> before(plan.steps.size());
  std::vector<std::vector<Instruction>> after(plan.steps.size());
  std::vector<BufferId> widened(waits.size(), -1);
  for (BufferId id = 0; id < std::ssize(waits); ++id) {
    const Wait& wait = waits[id];
    const int64_t bytes = plan.buffers[id].bytes;
    if (plan.buffers[id].space != Space::kArena || bytes < kMinNarrowedBytes || wait.must_be_exact ||
        !wait.is_long())
      continue;
    const int64_t count = bytes / element_bytes(graph::kFloat);
    const Access halves = add_floats(plan, (count + 1) / 2);
    const Access again = add_floats(plan, count);
    Access whole = again;
    whole.buffer = id;
    widened[id] = again.buffer;
    after[wait.last_forward].push_back({.work = Narrow{},
                                        .inputs = {whole},
                                        .outputs = {halves},
                                        .origin = plan.steps[wait.last_forward].origin});
    before[wait.first_backward].push_back({.work = Narrow{.widens = true},
                                           .inputs = {halves},
                                           .outputs = {again},
                                           .origin = plan.steps[wait.first_backward].origin,
                                           .is_backward = true});
  }
  std::vector<Instruction> steps;
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    std::ranges::move(before[position], std::back_inserter(steps));
    Instruction& step = steps.emplace_back(std::move(plan.steps[position]));
    for (Access& input : step.inputs) {
      if (step.is_backward && widened[input.buffer] >= 0) input.buffer = widened[input.buffer];
    }
    std::ranges::move(after[position], std::back_inserter(steps));
  }
  plan.steps = std::move(steps);
}

}  // namespace redpoll::compile

// Where a run of instructions treats each example by itself, it is run on a piece of the batch at a time.
// What it makes and uses up is then as small as a piece, and stays in cache.
#include <algorithm>

#include "engine/compile/plan_passes/plan_builder.h"
#include "engine/compile/plan_passes/split_axes.h"
#include "engine/compile/stages.h"

namespace redpoll::compile {
namespace {

// A smaller arena is in cache as it is, and its step should be quick to compile.
constexpr int64_t kLeastArenaBytes = 1024 * 1024;
// All that a piece makes and uses up: about a small second-level cache.
constexpr int64_t kPieceBytes = 256 * 1024;
// The plan holds the instructions of each piece.
constexpr int64_t kMostPieces = 16;

// Costs are in floats moved. Starting a kernel costs this much, and this many operations as much as one.
constexpr int64_t kCallCost = 1024;
constexpr int64_t kFlopsPerMove = 16;
// Pieces may add a sixteenth to the cost of their run, about what the cache gives back. An instruction stays
// whole if its weights alone would add more than a quarter of its own work and a fiftieth of the step.
constexpr int64_t kRunShare = 16;
constexpr int64_t kOwnShare = 4;
constexpr int64_t kStepShare = 50;
// A matrix that fills the first-level cache, and that many rows use, is also packed again for each piece.
constexpr int64_t kLeastPackedWeights = 8 * 1024;
constexpr int64_t kLeastPackingRows = 128;

int64_t cost_of(const Instruction& instruction) {
  return flops_of(instruction) / kFlopsPerMove + instruction.outputs[0].count() +
         (instruction.inputs.empty() ? 0 : instruction.inputs[0].count());
}

// Each piece reads a product's weights again, or writes, reads and adds a term of their gradient.
int64_t cost_of_piece(const Instruction& instruction, const Division& division) {
  if (flops_of(instruction) == 0) return kCallCost;
  if (division.outputs[0] == Division::kWhole) return kCallCost + 2 * instruction.outputs[0].count();
  const int64_t weights = division.inputs[1] == Division::kWhole ? instruction.inputs[1].count() : 0;
  const bool packs = instruction.as<graph::MatMul>() != nullptr && weights >= kLeastPackedWeights &&
                     instruction.inputs[0].shape[0] >= kLeastPackingRows;
  return kCallCost + (packs ? weights : weights / 2);
}

// Taking a batch norm's statistics apart lets its sweep join the run of its readers.
std::vector<Instruction> with_statistics_apart(const Plan& plan) {
  std::vector<Instruction> steps;
  for (const Instruction& step : plan.steps) {
    const auto* norm = step.as<graph::Normalize>();
    const Access& result = step.outputs[0];
    if (norm == nullptr || result.shape[0] > 1 || result.shape[1] == 1 ||
        plan.buffers[result.buffer].bytes < 2 * kPieceBytes) {
      steps.push_back(step);
      continue;
    }
    const std::vector statistics(step.outputs.begin() + 1, step.outputs.end());
    steps.push_back({Measure{*norm}, {step.inputs[0]}, statistics, {}, step.origin});
    Instruction& sweep = steps.emplace_back(step);
    sweep.work = graph::Renormalize{*norm};
    sweep.inputs.insert(sweep.inputs.begin() + 3, statistics.begin(), statistics.end());
    sweep.outputs.resize(1);
    for (int* operand : {&sweep.epilogue.bias, &sweep.epilogue.addend, &sweep.epilogue.gate}) {
      if (*operand != Epilogue::kAbsent) *operand += 2;
    }
  }
  return steps;
}

// Gathers consecutive instructions into a run. One that cannot be divided goes before the run if it can, or
// else waits until after it; the run ends when something that could join it needs what waits.
class Divider {
 public:
  Divider(Plan& plan, int64_t examples, int64_t arena_bytes, int threads)
      : plan_(plan),
        examples_(examples),
        threads_(threads),
        most_pieces_(std::min({examples, kMostPieces, arena_bytes / kPieceBytes})),
        steps_(with_statistics_apart(plan)),
        facts_(plan.buffers.size()) {
    for (const Instruction& step : steps_) {
      step_cost_ += cost_of(step);
      for (const Access& input : step.inputs) ++facts_[input.buffer].uses;
      for (const Access& output : step.outputs) ++facts_[output.buffer].uses;
    }
    for (const PlanInput& input : plan.inputs) ++facts_[input.access.buffer].uses;
    for (const PlanOutcome& outcome : plan.outcomes) ++facts_[outcome.access.buffer].uses;
  }

  std::vector<Instruction> run() && {
    for (size_t position = 0; position < steps_.size(); ++position) take(position);
    finish(steps_.size());
    return std::move(result_);
  }

 private:
  // What is known of a buffer. All but `uses` is of the open run.
  struct Facts {
    int uses = 0;
    int run_uses = 0;
    bool run_writes = false;
    bool crosses_pieces = false;
    bool waiting_reads = false;
    bool waiting_writes = false;
    BufferId piece = -1;  // stands in for it while a piece is written out
  };

  struct Member {
    size_t position;
    Division division;
  };

  // Calls `visit(access, axis, writes)` for each operand, with kWhole for every axis if there is no division.
  template <class Step, class Visitor>
  static void for_each_operand(Step& step, const Division* division, Visitor visit) {
    for (size_t i = 0; i < step.inputs.size() + step.outputs.size(); ++i) {
      const bool writes = i >= step.inputs.size();
      const size_t at = writes ? i - step.inputs.size() : i;
      visit((writes ? step.outputs : step.inputs)[at],
            division == nullptr ? Division::kWhole : (writes ? division->outputs : division->inputs)[at],
            writes);
    }
  }

  // Whether it could not run among the pieces, or without a division before them.
  bool conflicts(const Instruction& step, const Division* division) const {
    bool found = division == nullptr && plan_.buffers[step.outputs[0].buffer].home == Home::kState;
    for_each_operand(step, division, [&](const Access& access, int axis, bool writes) {
      const Facts& facts = facts_[access.buffer];
      const bool crosses = facts.crosses_pieces || !spans_buffer(plan_, access, axis);
      found |= facts.waiting_writes || (writes && facts.waiting_reads) ||
               (facts.run_uses > 0 && (writes || facts.run_writes) && crosses);
    });
    return found;
  }

  bool is_worth_dividing(const Instruction& step, const Division& division) const {
    // Such as the count of labels, which a mean loss needs whole before any piece can go backwards.
    if (step.outputs[0].count() < kCallCost && !conflicts(step, nullptr)) return false;
    return cost_of_piece(step, division) * (most_pieces_ - 1) <=
           std::max({cost_of(step) / kOwnShare, step_cost_ / kStepShare, kCallCost * kMostPieces});
  }

  void take(size_t position) {
    const Instruction& step = steps_[position];
    std::optional<Division> division = division_of(plan_, step, examples_);
    if (division && is_worth_dividing(step, *division)) {
      if (is_overtaken_ || conflicts(step, &*division)) finish(position);
      for_each_operand(step, &*division, [&](const Access& access, int axis, bool writes) {
        Facts& facts = facts_[access.buffer];
        ++facts.run_uses;
        facts.run_writes |= writes;
        facts.crosses_pieces |= !spans_buffer(plan_, access, axis);
      });
      members_.push_back({position, std::move(*division)});
    } else if (members_.empty() || !conflicts(step, nullptr)) {
      before_.push_back(position);
    } else {
      for (const Access& input : step.inputs) facts_[input.buffer].waiting_reads = true;
      for (const Access& output : step.outputs) facts_[output.buffer].waiting_writes = true;
      waiting_.push_back(position);
      const Buffer& made = plan_.buffers[step.outputs[0].buffer];
      is_overtaken_ |= made.home == Home::kArena && made.bytes >= kPieceBytes / 2;
    }
  }

  bool is_inner(BufferId buffer) const {
    return facts_[buffer].run_uses == facts_[buffer].uses && !facts_[buffer].crosses_pieces;
  }

  int64_t count_pieces() const {
    int64_t inner_bytes = 0;
    int64_t cost = 0;
    int64_t piece_cost = 1;
    for (const auto& [position, division] : members_) {
      const Instruction& step = steps_[position];
      cost += cost_of(step);
      piece_cost += cost_of_piece(step, division);
      for (const Access& output : step.outputs)
        inner_bytes += is_inner(output.buffer) ? plan_.buffers[output.buffer].bytes : 0;
    }
    const int64_t most =
        std::min({most_pieces_, inner_bytes / kPieceBytes, 1 + cost / kRunShare / piece_cost});
    if (most < 2) return 1;
    const int64_t largest = (examples_ + most - 1) / most;
    return (examples_ + largest - 1) / largest;
  }

  void finish(size_t end) {
    const int64_t pieces = count_pieces();
    if (pieces > 1) {
      for (const size_t position : before_) result_.push_back(steps_[position]);
      add_pieces(pieces);
      for (const size_t position : waiting_) result_.push_back(steps_[position]);
    }
    for (; start_ < end; ++start_) {
      for_each_operand(steps_[start_], nullptr, [&](const Access& access, int /*axis*/, bool /*writes*/) {
        facts_[access.buffer] = {facts_[access.buffer].uses};
      });
      if (pieces == 1) result_.push_back(std::move(steps_[start_]));
    }
    before_.clear();
    members_.clear();
    waiting_.clear();
    is_overtaken_ = false;
  }

  BufferId add_buffer(int64_t bytes) {
    plan_.buffers.push_back({.bytes = bytes});
    return static_cast<BufferId>(plan_.buffers.size() - 1);
  }

  // Pieces go side by side if they keep most threads busy. Otherwise the threads divide each kernel.
  void add_pieces(int64_t pieces) {
    for (int64_t piece = 0; piece < pieces;) {
      int64_t lanes = std::min(threads_, pieces - piece);
      if (2 * lanes <= threads_) lanes = 1;
      if (lanes > 1) plan_.waves.push_back({result_.size(), static_cast<size_t>(lanes), members_.size()});
      std::vector<Instruction> additions;
      for (const int64_t end = piece + lanes; piece < end; ++piece)
        add_piece(examples_ * piece / pieces, examples_ * (piece + 1) / pieces,
                  lanes > 1 ? additions : result_);
      std::ranges::move(additions, std::back_inserter(result_));
    }
  }

  void add_piece(int64_t first, int64_t end, std::vector<Instruction>& all_additions) {
    const auto fresh = static_cast<BufferId>(plan_.buffers.size());
    for (const auto& [position, division] : members_) {
      Instruction step = steps_[position];
      std::vector<Instruction> additions;
      if (step.as<graph::Uniform>() != nullptr) {
        step.first_draw = step.outputs[0].count() / examples_ * first;
      } else {
        // Pieces have at most two sizes, one apart.
        step.kin = static_cast<int32_t>(2 * static_cast<int64_t>(position) + (end - first) % 2);
      }
      for_each_operand(step, &division, [&](Access& access, int axis, bool writes) {
        const BufferId whole = access.buffer;
        const int64_t bytes = plan_.buffers[whole].bytes;
        if (writes && first > 0 && is_summed(access, axis)) {
          access.buffer = add_buffer(bytes);
          additions.push_back(addition(whole, access.buffer, step.origin));
        }
        if (axis == Division::kWhole) return;
        const int64_t each = access.shape[axis] / examples_;
        access = sliced(access, {axis, is_inner(whole) ? 0 : first * each, (end - first) * each, 1});
        if (!is_inner(whole)) return;
        BufferId& piece = facts_[whole].piece;
        if (piece < fresh) piece = add_buffer(bytes / examples_ * (end - first));
        access.buffer = piece;
      });
      result_.push_back(std::move(step));
      std::ranges::move(additions, std::back_inserter(all_additions));
    }
  }

  Instruction addition(BufferId total, BufferId term, int32_t origin) const {
    const Shape shape = {plan_.buffers[total].bytes / static_cast<int64_t>(sizeof(float))};
    const Access sum{total, 0, graph::kFloat, shape, row_major_strides(shape)};
    Access other = sum;
    other.buffer = term;
    return {Chain{{{graph::Function::kAdd, {0, 1}}}, {2}}, {sum, other}, {sum}, {}, origin};
  }

  Plan& plan_;
  int64_t examples_;
  int64_t threads_;
  int64_t most_pieces_;
  std::vector<Instruction> steps_;
  std::vector<Facts> facts_;  // by buffer
  int64_t step_cost_ = 0;
  std::vector<Instruction> result_;

  size_t start_ = 0;  // of the instructions that are in one of these three
  std::vector<size_t> before_;
  std::vector<Member> members_;
  std::vector<size_t> waiting_;
  bool is_overtaken_ = false;  // the main line of the work waits, and what follows belongs with that
};

}  // namespace

void divide_batch(Plan& plan, int threads) {
  const auto first = std::ranges::min_element(plan.inputs, {}, &PlanInput::index);
  if (first == plan.inputs.end() || first->access.shape.empty() || first->access.shape[0] < 2) return;
  const int64_t examples = first->access.shape[0];
  const int64_t whole_bytes = place_steps(plan);
  if (whole_bytes < kLeastArenaBytes) return;
  std::vector<Instruction> whole = Divider(plan, examples, whole_bytes, 1).run();
  std::swap(plan.steps, whole);
  // What enters or leaves a run lives all through it, which may cost more than the run saves. This is judged
  // for one thread, since pieces round differently and results must not depend on the threads.
  const bool pays = place_steps(plan) < whole_bytes;
  if (!pays || threads > 1) plan.steps = std::move(whole);
  if (pays && threads > 1) plan.steps = Divider(plan, examples, whole_bytes, threads).run();
}

}  // namespace redpoll::compile

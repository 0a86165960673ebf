// Micro-batching. A run of instructions that treat each example by itself is executed on one piece of the
// batch at a time. Its temporaries are then only as large as a piece, and stay in cache:
//
//   t = conv(x); y = pool(t)   ->   t = conv(x[:8]); y[:8] = pool(t); t = conv(x[8:]); y[8:] = pool(t)
//
// A sum over the batch, such as a weight's gradient, adds up the pieces' results. With several threads,
// pieces run in parallel.
#include <algorithm>

#include "engine/compile/passes.h"
#include "engine/compile/plan_passes/split_axes.h"

namespace redpoll::compile {
namespace {

// A smaller arena is in cache as it is, and its step should be quick to compile.
constexpr int64_t kMinArenaBytes = 1024 * 1024;
// The target size of a piece's temporaries: about a small L2 cache.
constexpr int64_t kPieceBytes = 256 * 1024;
// Bounds the plan's length, since it repeats the instructions for each piece.
constexpr int64_t kMaxPieces = 16;

// The unit of cost is one float moved. These are the cost of starting a kernel, and the floating-point
// operations that cost one unit.
constexpr int64_t kCallCost = 1024;
constexpr int64_t kFlopsPerMove = 16;
// Splitting may add 1 / kRunShare to the cost of a run, about what the cache gives back. An instruction is
// not split if its overhead would exceed both 1 / kOwnShare of its own cost and 1 / kStepShare of the step's.
constexpr int64_t kRunShare = 16;
constexpr int64_t kOwnShare = 4;
constexpr int64_t kStepShare = 50;
// A weight matrix that fills the L1 cache, and that many rows use, is also packed again for each piece.
constexpr int64_t kMinPackedWeights = 8 * 1024;
constexpr int64_t kMinPackingRows = 128;

// Integers are this much faster. It is assumed at any precision, so that both split alike.
constexpr int64_t kFrozenSpeedUp = 4;

int64_t cost_of(const Instruction& instruction) {
  const bool is_frozen = instruction.is<graph::FrozenProduct, graph::FrozenLikelihood>();
  return flops_of(instruction) / (is_frozen ? kFrozenSpeedUp * kFlopsPerMove : kFlopsPerMove) +
         instruction.outputs[0].count() + (instruction.inputs.empty() ? 0 : instruction.inputs[0].count());
}

// The overhead of one more piece. It reads a product's weights again, or writes, reads and adds a term of
// their gradient.
int64_t cost_of_piece(const Instruction& instruction, const SplitAxes& split) {
  if (flops_of(instruction) == 0) return kCallCost;
  if (split.outputs[0] == SplitAxes::kWhole) return kCallCost + 2 * instruction.outputs[0].count();
  const int64_t weights = split.inputs[1] == SplitAxes::kWhole ? instruction.inputs[1].count() : 0;
  const bool packs = instruction.is<graph::MatMul>() && weights >= kMinPackedWeights &&
                     instruction.inputs[0].shape[0] >= kMinPackingRows;
  return kCallCost + (packs ? weights : weights / 2);
}

// Splits each large batch norm in two. Its statistics need the whole batch, but applying them can join the
// run of its consumers.
std::vector<Instruction> with_batch_norms_split(const Plan& plan) {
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
    steps.push_back(
        {.work = Measure{*norm}, .inputs = {step.inputs[0]}, .outputs = statistics, .origin = step.origin});
    Instruction& apply = steps.emplace_back(step);
    apply.work = graph::Renormalize{*norm};
    apply.inputs.insert(apply.inputs.begin() + 3, statistics.begin(), statistics.end());
    apply.outputs.resize(1);
    for (int* operand : {&apply.epilogue.bias, &apply.epilogue.addend, &apply.epilogue.gate}) {
      if (*operand != Epilogue::kAbsent) *operand += 2;
    }
  }
  return steps;
}

// Collects consecutive instructions into a run. One that cannot be split moves before the run if its
// dependencies allow, and otherwise waits until after it. The run ends when an instruction that could join it
// depends on one that waits.
class BatchSplitter {
 public:
  // If it `is_forced`, every run goes in `max_pieces`.
  BatchSplitter(Plan& plan, int64_t examples, int64_t max_pieces, int threads, bool is_forced = false)
      : plan_(plan),
        examples_(examples),
        threads_(threads),
        max_pieces_(max_pieces),
        is_forced_(is_forced),
        steps_(with_batch_norms_split(plan)),
        info_(plan.buffers.size()) {
    for (const Instruction& step : steps_) {
      step_cost_ += cost_of(step);
      for (const Access& input : step.inputs) ++info_[input.buffer].uses;
      for (const Access& output : step.outputs) ++info_[output.buffer].uses;
    }
    for (const PlanInput& input : plan.inputs) ++info_[input.access.buffer].uses;
    for (const PlanOutcome& outcome : plan.outcomes) ++info_[outcome.access.buffer].uses;
  }

  std::vector<Instruction> run() && {
    for (size_t position = 0; position < steps_.size(); ++position) take(position);
    finish(steps_.size());
    return std::move(result_);
  }

 private:
  // What is known of a buffer. All but `uses` describes the current run.
  struct BufferInfo {
    int uses = 0;
    int run_uses = 0;
    bool run_writes = false;
    bool crosses_pieces = false;  // some access is not confined to one piece's part
    bool waiting_reads = false;
    bool waiting_writes = false;
    BufferId piece = -1;  // its smaller replacement, while a piece is emitted
  };

  struct Member {
    size_t position;
    SplitAxes split;
  };

  // Calls `visit(access, axis, writes)` for each operand, with kWhole for every axis if there is no split.
  template <class Step, class Visitor>
  static void for_each_operand(Step& step, const SplitAxes* split, Visitor visit) {
    for (size_t i = 0; i < step.inputs.size() + step.outputs.size(); ++i) {
      const bool writes = i >= step.inputs.size();
      const size_t at = writes ? i - step.inputs.size() : i;
      visit((writes ? step.outputs : step.inputs)[at],
            split == nullptr ? SplitAxes::kWhole : (writes ? split->outputs : split->inputs)[at], writes);
    }
  }

  // Whether a dependency keeps the instruction from joining the run or, without `split`, from moving before
  // it.
  bool conflicts(const Instruction& step, const SplitAxes* split) const {
    bool found = split == nullptr && plan_.buffers[step.outputs[0].buffer].space == Space::kState;
    for_each_operand(step, split, [&](const Access& access, int axis, bool writes) {
      const BufferInfo& info = info_[access.buffer];
      const bool crosses = info.crosses_pieces || !spans_buffer(plan_, access, axis);
      found |= info.waiting_writes || (writes && info.waiting_reads) ||
               (info.run_uses > 0 && (writes || info.run_writes) && crosses);
    });
    return found;
  }

  bool is_worth_splitting(const Instruction& step, const SplitAxes& split) const {
    // Small work goes before the run. The count of labels is such, which a mean loss needs whole before any
    // piece's backward pass.
    if (step.outputs[0].count() < kCallCost && !conflicts(step, nullptr)) return false;
    return is_forced_ ||
           cost_of_piece(step, split) * (max_pieces_ - 1) <=
               std::max({cost_of(step) / kOwnShare, step_cost_ / kStepShare, kCallCost * kMaxPieces});
  }

  void take(size_t position) {
    const Instruction& step = steps_[position];
    std::optional<SplitAxes> split = split_axes_of(plan_, step, examples_);
    if (split && is_worth_splitting(step, *split)) {
      if (must_end_ || conflicts(step, &*split)) finish(position);
      for_each_operand(step, &*split, [&](const Access& access, int axis, bool writes) {
        BufferInfo& info = info_[access.buffer];
        ++info.run_uses;
        info.run_writes |= writes;
        info.crosses_pieces |= !spans_buffer(plan_, access, axis);
      });
      members_.push_back({position, std::move(*split)});
    } else if (members_.empty() || !conflicts(step, nullptr)) {
      before_.push_back(position);
    } else {
      for (const Access& input : step.inputs) info_[input.buffer].waiting_reads = true;
      for (const Access& output : step.outputs) info_[output.buffer].waiting_writes = true;
      waiting_.push_back(position);
      const Buffer& made = plan_.buffers[step.outputs[0].buffer];
      must_end_ |= made.space == Space::kArena && made.bytes >= kPieceBytes / 2;
    }
  }

  // Whether the buffer is a temporary of the run, so that it need only be as large as a piece.
  bool is_temporary(BufferId buffer) const {
    return info_[buffer].run_uses == info_[buffer].uses && !info_[buffer].crosses_pieces;
  }

  int64_t count_pieces() const {
    int64_t temporary_bytes = 0;
    int64_t cost = 0;
    int64_t piece_cost = 1;
    for (const auto& [position, split] : members_) {
      const Instruction& step = steps_[position];
      cost += cost_of(step);
      piece_cost += cost_of_piece(step, split);
      for (const Access& output : step.outputs)
        temporary_bytes += is_temporary(output.buffer) ? plan_.buffers[output.buffer].bytes : 0;
    }
    const int64_t limit =
        is_forced_ && temporary_bytes > 0
            ? max_pieces_
            : std::min({max_pieces_, temporary_bytes / kPieceBytes, 1 + cost / kRunShare / piece_cost});
    if (limit < 2) return 1;
    const int64_t largest = (examples_ + limit - 1) / limit;
    return (examples_ + largest - 1) / largest;
  }

  // Emits the current run, which ends before `end`, and starts the next.
  void finish(size_t end) {
    const int64_t pieces = count_pieces();
    if (pieces > 1) {
      for (const size_t position : before_) result_.push_back(steps_[position]);
      add_pieces(pieces);
      for (const size_t position : waiting_) result_.push_back(steps_[position]);
    }
    for (; start_ < end; ++start_) {
      for_each_operand(steps_[start_], nullptr, [&](const Access& access, int /*axis*/, bool /*writes*/) {
        info_[access.buffer] = {.uses = info_[access.buffer].uses};
      });
      if (pieces == 1) result_.push_back(std::move(steps_[start_]));
    }
    before_.clear();
    members_.clear();
    waiting_.clear();
    must_end_ = false;
  }

  BufferId add_buffer(int64_t bytes) {
    plan_.buffers.push_back({.bytes = bytes});
    return static_cast<BufferId>(plan_.buffers.size() - 1);
  }

  // Pieces run in parallel if they keep most threads busy. Otherwise the threads share each kernel.
  void add_pieces(int64_t pieces) {
    for (int64_t piece = 0; piece < pieces;) {
      int64_t branches = std::min(threads_, pieces - piece);
      if (2 * branches <= threads_) branches = 1;
      if (branches > 1)
        plan_.sections.push_back({result_.size(), static_cast<size_t>(branches), members_.size()});
      std::vector<Instruction> additions;
      for (const int64_t end = piece + branches; piece < end; ++piece)
        add_piece(examples_ * piece / pieces, examples_ * (piece + 1) / pieces,
                  branches > 1 ? additions : result_);
      std::ranges::move(additions, std::back_inserter(result_));
    }
  }

  void add_piece(int64_t first, int64_t end, std::vector<Instruction>& all_additions) {
    const auto fresh = static_cast<BufferId>(plan_.buffers.size());
    for (const auto& [position, split] : members_) {
      Instruction step = steps_[position];
      std::vector<Instruction> additions;
      if (step.is<graph::Uniform>()) {
        step.first_draw = step.outputs[0].count() / examples_ * first;
      } else {
        // Pieces have at most two sizes, which differ by one, so the parity tells them apart.
        step.kernel_id = static_cast<int32_t>(2 * static_cast<int64_t>(position) + (end - first) % 2);
      }
      for_each_operand(step, &split, [&](Access& access, int axis, bool writes) {
        const BufferId whole = access.buffer;
        const int64_t bytes = plan_.buffers[whole].bytes;
        if (writes && first > 0 && is_summed(access, axis)) {
          access.buffer = add_buffer(bytes);
          additions.push_back(addition(whole, access.buffer, step));
        }
        if (axis == SplitAxes::kWhole) return;
        const int64_t each = access.shape[axis] / examples_;
        access = sliced(access, {axis, is_temporary(whole) ? 0 : first * each, (end - first) * each, 1});
        if (!is_temporary(whole)) return;
        BufferId& piece = info_[whole].piece;
        if (piece < fresh) piece = add_buffer(bytes / examples_ * (end - first));
        access.buffer = piece;
      });
      result_.push_back(std::move(step));
      std::ranges::move(additions, std::back_inserter(all_additions));
    }
  }

  Instruction addition(BufferId total, BufferId term, const Instruction& of) const {
    const Shape shape = {plan_.buffers[total].bytes / element_bytes(graph::kFloat)};
    const Access sum{.buffer = total, .shape = shape, .strides = row_major_strides(shape)};
    Access other = sum;
    other.buffer = term;
    const Chain add{.steps = {{graph::Function::kAdd, {0, 1}}}, .stored = {2}};
    return {.work = add,
            .inputs = {sum, other},
            .outputs = {sum},
            .origin = of.origin,
            .is_backward = of.is_backward};
  }

  Plan& plan_;
  int64_t examples_;
  int64_t threads_;
  int64_t max_pieces_;
  bool is_forced_;
  std::vector<Instruction> steps_;
  std::vector<BufferInfo> info_;  // by buffer
  int64_t step_cost_ = 0;
  std::vector<Instruction> result_;

  size_t start_ = 0;  // the first instruction that is in one of these three lists
  std::vector<size_t> before_;
  std::vector<Member> members_;
  std::vector<size_t> waiting_;
  bool must_end_ = false;  // a large result waits, so what follows belongs to the next run
};

int64_t count_examples(const Plan& plan) {
  const auto first = std::ranges::min_element(plan.inputs, {}, &PlanInput::index);
  return first == plan.inputs.end() || first->access.shape.empty() ? 1 : first->access.shape[0];
}

}  // namespace

bool force_split_batch(Plan& plan, int64_t pieces) {
  const int64_t examples = count_examples(plan);
  if (2 * examples <= pieces) return false;
  plan.forced_pieces = std::min(pieces, examples);
  plan.steps = BatchSplitter(plan, examples, plan.forced_pieces, 1, /*is_forced=*/true).run();
  return true;
}

void split_batch(Plan& plan, int threads) {
  const int64_t examples = count_examples(plan);
  if (examples < 2) return;
  const int64_t whole_bytes = assign_step_buffers(plan);
  if (whole_bytes < kMinArenaBytes) return;
  const int64_t max_pieces = std::min({examples, kMaxPieces, whole_bytes / kPieceBytes});
  std::vector<Instruction> whole = BatchSplitter(plan, examples, max_pieces, 1).run();
  std::swap(plan.steps, whole);
  // A run's inputs and outputs are live all through it, which may cost more memory than the run saves. This
  // is judged for one thread, since splitting changes rounding and results must not depend on the threads.
  const bool pays = assign_step_buffers(plan) < whole_bytes;
  if (!pays || threads > 1) plan.steps = std::move(whole);
  if (pays && threads > 1) plan.steps = BatchSplitter(plan, examples, max_pieces, threads).run();
}

}  // namespace redpoll::compile

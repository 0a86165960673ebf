#include "kernels/chain.h"

#include <algorithm>
#include <array>

namespace redpoll::kernels {
namespace {

// Long enough that the call per step is lost in its loop; short enough that a dozen pieces fit the cache.
constexpr Index kPieceFloats = 512;

constexpr size_t kMostInputs = compile::Chain::kMostInputs;

}  // namespace

Chain::Chain(const Loops& loops, const compile::Chain& chain, const Shape& shape,
             const std::vector<Strides>& inputs)
    : loops_(&loops), outer_(LoopNest::over(shape, inputs, row_major_order(shape.size()))) {
  const LoopNest::Loop columns = outer_.take_innermost();
  const LoopNest::Loop rows = outer_.take_innermost();
  rows_ = rows.size;
  columns_ = columns.size;
  piece_columns_ = std::min(columns_, kPieceFloats);
  piece_rows_ = std::min(rows_, kPieceFloats / piece_columns_);
  const Index piece = round_up(piece_rows_ * piece_columns_, kLineFloats);

  for (size_t i = 0; i < inputs.size(); ++i) {
    const Strided strides{rows.strides[i], columns.strides[i]};
    const bool contiguous =
        (strides.column == 1 || columns_ == 1) && (piece_rows_ == 1 || strides.row == columns_);
    inputs_.push_back({strides, contiguous ? kInPlace : scratch_floats_});
    if (!contiguous) scratch_floats_ += piece;
  }
  plan_steps(chain, piece);
}

// A step's slot is free again after its last reader.
void Chain::plan_steps(const compile::Chain& chain, Index piece) {
  const size_t first_step = inputs_.size();
  std::vector<size_t> last_reader(first_step + chain.steps.size());
  for (size_t i = 0; i < chain.steps.size(); ++i) {
    for (const int operand : chain.steps[i].operands) last_reader[operand] = i;
  }
  std::vector<Index> free_slots;
  for (size_t i = 0; i < chain.steps.size(); ++i) {
    for (size_t earlier = 0; earlier < i; ++earlier) {
      if (steps_[earlier].output < 0 && last_reader[first_step + earlier] == i)
        free_slots.push_back(steps_[earlier].slot);
    }
    Step step{loops_->map_loop(chain.steps[i].function), chain.steps[i].operands, -1, scratch_floats_};
    RP_CHECK(step.loop != nullptr);
    const auto stored = std::ranges::find(chain.stored, static_cast<int>(first_step + i));
    if (stored != chain.stored.end()) {
      step.output = static_cast<int>(stored - chain.stored.begin());
    } else if (free_slots.empty()) {
      scratch_floats_ += piece;
    } else {
      step.slot = free_slots.back();
      free_slots.pop_back();
    }
    steps_.push_back(std::move(step));
  }
}

class Chain::Run {
 public:
  Run(const Chain& chain, float* const* outputs, float* scratch)
      : chain_(chain), outputs_(outputs), scratch_(scratch) {}

  // A repeated operand, such as a bias, is gathered only once.
  void read(size_t input, const float* source, Index rows, Index columns) {
    const Input& layout = chain_.inputs_[input];
    values_[input] = layout.slot == kInPlace ? source : scratch_ + layout.slot;
    if (layout.slot == kInPlace || (gathered_[input] == source && rows * columns <= gathered_count_[input]))
      return;
    chain_.loops_->copy(source, {rows, columns, layout.strides}, scratch_ + layout.slot, {columns, 1});
    gathered_[input] = source;
    gathered_count_[input] = rows * columns;
  }

  void compute(Index count) {
    size_t next = chain_.inputs_.size();
    for (const Step& step : chain_.steps_) {
      std::array<const float*, 3> operands{};
      for (size_t i = 0; i < step.operands.size(); ++i) operands[i] = values_[step.operands[i]];
      float* result = step.output >= 0 ? outputs_[step.output] + done_ : scratch_ + step.slot;
      step.loop(result, operands.data(), count);
      values_[next++] = result;
    }
    done_ += count;
  }

 private:
  const Chain& chain_;
  float* const* outputs_;
  float* scratch_;
  Index done_ = 0;
  std::array<const float*, kMostInputs + compile::Chain::kMostSteps> values_;
  std::array<const float*, kMostInputs> gathered_{};  // what each slot holds
  std::array<Index, kMostInputs> gathered_count_;
};

void Chain::operator()(const float* const* inputs, float* const* outputs, float* scratch) const {
  Run run(*this, outputs, scratch);
  outer_.for_each<kMostInputs>([&](const auto& at) {
    for (Index row = 0; row < rows_; row += piece_rows_) {
      const Index rows = std::min(piece_rows_, rows_ - row);
      for (Index column = 0; column < columns_; column += piece_columns_) {
        const Index columns = std::min(piece_columns_, columns_ - column);
        for (size_t i = 0; i < inputs_.size(); ++i) {
          const Strided strides = inputs_[i].strides;
          run.read(i, inputs[i] + at[i] + row * strides.row + column * strides.column, rows, columns);
        }
        run.compute(rows * columns);
      }
    }
  });
}

}  // namespace redpoll::kernels

#include "engine/kernels/elementwise/chain.h"

#include <algorithm>
#include <array>

namespace redpoll::kernels {
namespace {

// Long enough that the call per step is lost in its loop; short enough that a dozen pieces fit the cache.
constexpr Index kPieceFloats = 512;

// From this length, a call for each row costs less than gathering rows that lie apart.
constexpr Index kLongRow = 96;

constexpr size_t kMostInputs = compile::Chain::kMostInputs;
constexpr size_t kMostOutputs = compile::Chain::kMostOutputs;

}  // namespace

[[gnu::cold]] Chain::Chain(const Loops& loops, const compile::Chain& chain, const Shape& shape,
                           const std::vector<Strides>& strides)
    : loops_(&loops), summed_(chain.summed) {
  LoopNest nest = LoopNest::over(shape, strides, row_major_order(shape.size()));
  const LoopNest::Loop columns = nest.take_innermost();
  const LoopNest::Loop rows = nest.take_innermost();
  sweep_ = {std::move(nest), rows, columns};
  cost_ = sweep_.count() * (std::ssize(chain.steps) + 1) / 2;
  choose_pieces(strides.size());
  const Index piece = round_up(piece_rows_ * piece_columns_, kLineFloats);

  const size_t input_count = strides.size() - chain.stored.size();
  for (size_t i = 0; i < strides.size(); ++i) {
    const Strided own = sweep_.strides_of(i);
    const bool is_sum = i >= input_count && static_cast<int>(i - input_count) == summed_;
    const bool in_place =
        !is_sum && (own.column == 1 || columns.size == 1) && (piece_rows_ == 1 || own.row == columns.size);
    (i < input_count ? inputs_ : outputs_).push_back({own, in_place ? kInPlace : scratch_floats_});
    if (!in_place) scratch_floats_ += piece;
    if (!is_sum) continue;
    Index results = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) results *= strides[i][axis] != 0 ? shape[axis] : 1;
    sums_ = sweep_.sums_into(loops, i, results, cost_);
  }
  plan_steps(chain, piece);
}

void Chain::choose_pieces(size_t operands) {
  const Index columns = sweep_.columns.size;
  piece_columns_ = std::min(columns, kPieceFloats);
  piece_rows_ = std::min<Index>(sweep_.rows.size, kPieceFloats / piece_columns_);
  for (size_t i = 0; i < operands && columns >= kLongRow; ++i) {
    const Strided strides = sweep_.strides_of(i);
    if (strides.column == 1 && strides.row > columns) piece_rows_ = 1;
  }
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
  Run(const Chain& chain, const float* const* inputs, float* const* outputs, float* sums, float* scratch)
      : chain_(chain), inputs_(inputs), outputs_(outputs), sums_(sums), scratch_(scratch) {}

  void sweep(const Share& share) {
    const size_t input_count = chain_.inputs_.size();
    chain_.sweep_.for_each<kMostInputs + kMostOutputs>(
        share, [&](const auto& start_of, Index rows, Index columns) {
          for (Index row = 0; row < rows; row += chain_.piece_rows_) {
            rows_ = std::min(chain_.piece_rows_, rows - row);
            for (Index column = 0; column < columns; column += chain_.piece_columns_) {
              columns_ = std::min(chain_.piece_columns_, columns - column);
              const auto within = [&](const Operand& one) {
                return row * one.strides.row + column * one.strides.column;
              };
              for (size_t i = 0; i < input_count; ++i)
                read(i, inputs_[i] + start_of(i) + within(chain_.inputs_[i]));
              compute([&](int i) {
                return (i == chain_.summed_ ? sums_ : outputs_[i]) + start_of(input_count + i) +
                       within(chain_.outputs_[i]);
              });
            }
          }
        });
  }

 private:
  // A repeated operand, such as a bias, is gathered only once.
  void read(size_t input, const float* source) {
    const Operand& layout = chain_.inputs_[input];
    values_[input] = layout.slot == kInPlace ? source : scratch_ + layout.slot;
    if (layout.slot == kInPlace || (gathered_[input] == source && rows_ * columns_ <= gathered_count_[input]))
      return;
    chain_.loops_->copy(source, {rows_, columns_, layout.strides}, scratch_ + layout.slot, {columns_, 1});
    gathered_[input] = source;
    gathered_count_[input] = rows_ * columns_;
  }

  template <class TargetOf>
  void compute(TargetOf target_of) {
    size_t next = chain_.inputs_.size();
    for (const Step& step : chain_.steps_) {
      std::array<const float*, 3> operands{};
      for (size_t i = 0; i < step.operands.size(); ++i) operands[i] = values_[step.operands[i]];
      const Index slot = step.output >= 0 ? chain_.outputs_[step.output].slot : step.slot;
      float* result = slot == kInPlace ? target_of(step.output) : scratch_ + slot;
      step.loop(result, operands.data(), rows_ * columns_);
      if (step.output >= 0 && slot != kInPlace) write(step.output, result, target_of(step.output));
      values_[next++] = result;
    }
  }

  void write(int output, const float* piece, float* target) const {
    const Loops& loops = *chain_.loops_;
    const Strided to = chain_.outputs_[output].strides;
    const Matrix layout{rows_, columns_, {columns_, 1}};
    if (output != chain_.summed_) return loops.copy(piece, layout, target, to);
    if (to.column == 0) return loops.reduce_each_row(Reduction::kSum, piece, layout, target, to.row);
    if (to.row == 0) return loops.reduce_each_column(Reduction::kSum, piece, layout, target);
    for (Index row = 0; row < rows_; ++row)
      loops.reduce_each_column(Reduction::kSum, piece + row * columns_, {1, columns_, {}},
                               target + row * to.row);
  }

  const Chain& chain_;
  const float* const* inputs_;
  float* const* outputs_;
  float* sums_;
  float* scratch_;
  Index rows_ = 0;  // of the piece at hand
  Index columns_ = 0;
  std::array<const float*, kMostInputs + compile::Chain::kMostSteps> values_;
  std::array<const float*, kMostInputs> gathered_{};  // what each slot holds
  std::array<Index, kMostInputs> gathered_count_;
};

void Chain::operator()(const float* const* inputs, float* const* outputs, const Crew& crew) const {
  const auto run = [&](const Share& share, float* sums) {
    Run(*this, inputs, outputs, sums, share.scratch).sweep(share);
  };
  if (summed_ >= 0) return sums_(crew, crew.shared(), outputs[summed_], run);
  crew.split(cost_, [&](const Share& share) { run(share, nullptr); });
}

}  // namespace redpoll::kernels

#include "engine/kernels/elementwise/chain.h"

#include <algorithm>
#include <array>

namespace redpoll::kernels {
namespace {

// The size of a tile: long enough that the call for each step is negligible, and short enough that a dozen
// fit the cache.
constexpr Index kTileFloats = 512;

// From this length, a call for each row costs less than gathering rows that lie apart.
constexpr Index kLongRow = 96;

constexpr size_t kMaxInputs = compile::Chain::kMaxInputs;
constexpr size_t kMaxOutputs = compile::Chain::kMaxOutputs;

}  // namespace

[[gnu::cold]] Chain::Chain(const Loops& loops, const compile::Chain& chain, const Shape& shape,
                           const std::vector<Strides>& strides)
    : loops_(&loops), summed_(chain.summed) {
  LoopNest nest = LoopNest::over(shape, strides, row_major_order(shape.size()));
  const LoopNest::Loop columns = nest.take_innermost();
  const LoopNest::Loop rows = nest.take_innermost();
  nest_ = {std::move(nest), rows, columns};
  cost_ = nest_.count() * (std::ssize(chain.steps) + 1) / 2;
  choose_tiles(strides.size());
  const Index tile = round_up(tile_rows_ * tile_columns_, kLineFloats);

  const size_t input_count = strides.size() - chain.stored.size();
  for (size_t i = 0; i < strides.size(); ++i) {
    const Strided own = nest_.strides_of(i);
    const bool is_sum = i >= input_count && static_cast<int>(i - input_count) == summed_;
    const bool in_place =
        !is_sum && (own.column == 1 || columns.size == 1) && (tile_rows_ == 1 || own.row == columns.size);
    (i < input_count ? inputs_ : outputs_).push_back({own, in_place ? kInPlace : scratch_floats_});
    if (!in_place) scratch_floats_ += tile;
    if (!is_sum) continue;
    Index results = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) results *= strides[i][axis] != 0 ? shape[axis] : 1;
    sums_ = nest_.sums_into(loops, i, results, cost_);
  }
  plan_steps(chain, tile);
}

void Chain::choose_tiles(size_t operands) {
  const Index columns = nest_.columns.size;
  tile_columns_ = std::min(columns, kTileFloats);
  tile_rows_ = std::min<Index>(nest_.rows.size, kTileFloats / tile_columns_);
  for (size_t i = 0; i < operands && columns >= kLongRow; ++i) {
    const Strided strides = nest_.strides_of(i);
    if (strides.column == 1 && strides.row > columns) tile_rows_ = 1;
  }
}

// Assigns scratch to the steps' results. Each one's is free again after its last reader.
void Chain::plan_steps(const compile::Chain& chain, Index tile) {
  const size_t first_step = inputs_.size();
  std::vector<size_t> last_reader(first_step + chain.steps.size());
  for (size_t i = 0; i < chain.steps.size(); ++i) {
    for (const int operand : chain.steps[i].operands) last_reader[operand] = i;
  }
  std::vector<Index> free_staging;
  for (size_t i = 0; i < chain.steps.size(); ++i) {
    for (size_t earlier = 0; earlier < i; ++earlier) {
      if (steps_[earlier].output < 0 && last_reader[first_step + earlier] == i)
        free_staging.push_back(steps_[earlier].staging);
    }
    Step step{loops_->map_loop(chain.steps[i].function), chain.steps[i].operands, -1, scratch_floats_};
    RP_CHECK(step.loop != nullptr);
    const auto stored = std::ranges::find(chain.stored, static_cast<int>(first_step + i));
    if (stored != chain.stored.end()) {
      step.output = static_cast<int>(stored - chain.stored.begin());
    } else if (free_staging.empty()) {
      scratch_floats_ += tile;
    } else {
      step.staging = free_staging.back();
      free_staging.pop_back();
    }
    steps_.push_back(std::move(step));
  }
}

// One thread's run over its share.
class Chain::Run {
 public:
  Run(const Chain& chain, const float* const* inputs, float* const* outputs, float* sums, float* scratch)
      : chain_(chain), inputs_(inputs), outputs_(outputs), sums_(sums), scratch_(scratch) {}

  void run_share(const Share& share) {
    const size_t input_count = chain_.inputs_.size();
    chain_.nest_.for_each<kMaxInputs + kMaxOutputs>(
        share, [&](const auto& start_of, Index rows, Index columns) {
          for (Index row = 0; row < rows; row += chain_.tile_rows_) {
            rows_ = std::min(chain_.tile_rows_, rows - row);
            for (Index column = 0; column < columns; column += chain_.tile_columns_) {
              columns_ = std::min(chain_.tile_columns_, columns - column);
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
    values_[input] = layout.staging == kInPlace ? source : scratch_ + layout.staging;
    if (layout.staging == kInPlace ||
        (gathered_[input] == source && rows_ * columns_ <= gathered_count_[input]))
      return;
    chain_.loops_->copy(source, {rows_, columns_, layout.strides}, scratch_ + layout.staging, {columns_, 1});
    gathered_[input] = source;
    gathered_count_[input] = rows_ * columns_;
  }

  template <class TargetOf>
  void compute(TargetOf target_of) {
    size_t next = chain_.inputs_.size();
    for (const Step& step : chain_.steps_) {
      std::array<const float*, 3> operands{};
      for (size_t i = 0; i < step.operands.size(); ++i) operands[i] = values_[step.operands[i]];
      const Index staging = step.output >= 0 ? chain_.outputs_[step.output].staging : step.staging;
      float* result = staging == kInPlace ? target_of(step.output) : scratch_ + staging;
      step.loop(result, operands.data(), rows_ * columns_);
      if (step.output >= 0 && staging != kInPlace) write(step.output, result, target_of(step.output));
      values_[next++] = result;
    }
  }

  void write(int output, const float* tile, float* target) const {
    const Loops& loops = *chain_.loops_;
    const Strided to = chain_.outputs_[output].strides;
    const Matrix layout{rows_, columns_, {columns_, 1}};
    if (output != chain_.summed_) return loops.copy(tile, layout, target, to);
    if (to.column == 0) return loops.reduce_each_row(Reduction::kSum, tile, layout, target, to.row);
    if (to.row == 0) return loops.reduce_each_column(Reduction::kSum, tile, layout, target);
    for (Index row = 0; row < rows_; ++row)
      loops.reduce_each_column(Reduction::kSum, tile + row * columns_, {1, columns_, {}},
                               target + row * to.row);
  }

  const Chain& chain_;
  const float* const* inputs_;
  float* const* outputs_;
  float* sums_;
  float* scratch_;
  Index rows_ = 0;  // of the current tile
  Index columns_ = 0;
  std::array<const float*, kMaxInputs + compile::Chain::kMaxSteps> values_;
  std::array<const float*, kMaxInputs> gathered_{};  // the source of each input's staged tile
  std::array<Index, kMaxInputs> gathered_count_;
};

void Chain::operator()(const float* const* inputs, float* const* outputs,
                       const KernelContext& context) const {
  const auto run = [&](const Share& share, float* sums) {
    Run(*this, inputs, outputs, sums, share.scratch).run_share(share);
  };
  if (summed_ >= 0) return sums_(context, context.shared(), outputs[summed_], run);
  context.split(cost_, [&](const Share& share) { run(share, nullptr); });
}

}  // namespace redpoll::kernels

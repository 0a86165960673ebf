// With p the softmax of a row's scores, the derivative of log p[label] by x is
//
//   sum over the other classes of p * (W[label] - W[class])
//
// The sum of p * W[class] grows piece by piece, under the largest score so far (an online softmax). The label
// stays out of it, so no large term rounds the small ones away, and a confident row loses nothing to
// cancellation. A centred weight's mean row drops out of both results.
#include "engine/kernels/frozen/likelihood.h"

#include <array>
#include <cmath>
#include <limits>

namespace redpoll::kernels {
namespace {

// A piece's scores, the rows' sums and the piece's weights share the L2 cache.
constexpr Index kPieceTiles = 8;
constexpr Index kPieceClasses = kPieceTiles * kTile;
constexpr Index kScoresPitch = kPieceClasses + kLineFloats;
constexpr Index kMaxSweepRows = 144;

}  // namespace

// One pass over the weight, for the rows that have been added.
class FrozenLikelihood::Sweep {
 public:
  Sweep(const FrozenLikelihood& of, const Operands& operands, float* scratch)
      : of_(of), in_(operands), width_(of.forward_.depth()), padded_(of.forward_.depth_tiles() * kTile) {
    for (const auto& [part, floats] : parts_of(of)) this->*part = std::exchange(scratch, scratch + floats);
  }

  static std::array<std::pair<float * Sweep::*, Index>, 5> parts_of(const FrozenLikelihood& of) {
    const Index rows = of.block_rows_;
    const Index tiles = of.forward_.depth_tiles();
    return {{{&Sweep::sums_, rows * tiles * kTile},
             {&Sweep::scores_, rows * kScoresPitch},
             {&Sweep::inputs_, of.forward_.operand_floats(rows, tiles)},
             {&Sweep::exponentials_, of.backward_.operand_floats(rows, kPieceTiles)},
             {&Sweep::scratch_, std::max({of.forward_.scratch_floats(rows, tiles),
                                          of.backward_.scratch_floats(rows, kPieceTiles), tiles * kTile})}}};
  }

  void add(Index row) {
    rows_[count_++] = {.index = row};
    if (count_ == of_.block_rows_) finish();
  }

  void finish() {
    if (count_ == 0) return;
    // Until the sums begin, their memory holds the rows of x side by side.
    for (Index i = 0; i < count_; ++i)
      std::copy_n(in_.x + rows_[i].index * width_, width_, sums_ + i * padded_);
    of_.forward_.prepare(in_.weight, sums_, count_, padded_, {0, of_.forward_.depth_tiles()}, inputs_);
    std::fill_n(sums_, count_ * padded_, 0.0F);
    for (Index first = 0; first < of_.forward_.output_tiles(); first += kPieceTiles)
      add_piece({first, std::min(first + kPieceTiles, of_.forward_.output_tiles())});
    for (Index i = 0; i < count_; ++i) write(rows_[i], {sums_ + i * padded_, static_cast<size_t>(padded_)});
    count_ = 0;
  }

 private:
  struct Row {
    Index index = 0;
    float own = 0;                                     // the label's score
    float top = std::numeric_limits<float>::lowest();  // of the other classes
    double total = 0;                                  // of their exp(score - top)
  };

  void add_piece(Range tiles) {
    const Index first = tiles.first * kTile;
    const Index classes = std::min(tiles.end * kTile, of_.forward_.outputs()) - first;
    const Range depth{0, of_.forward_.depth_tiles()};
    of_.forward_.multiply(in_.weight, inputs_, count_, depth, tiles,
                          {scores_, kScoresPitch, {.bias = in_.bias != nullptr ? in_.bias + first : nullptr}},
                          scratch_);
    for (Index i = 0; i < count_; ++i) {
      Row& row = rows_[i];
      float* scores = scores_ + i * kScoresPitch;
      if (const int64_t at = in_.labels[row.index] - first; at >= 0 && at < classes)
        row.own = std::exchange(scores[at], -std::numeric_limits<float>::infinity());
      const float before = row.top;
      const float total = of_.loops_->exponentiate_piece(scores, classes, &row.top);
      if (row.top != before) {
        const float factor = std::exp(before - row.top);
        row.total *= factor;
        for (float& sum : std::span(sums_ + i * padded_, static_cast<size_t>(padded_))) sum *= factor;
      }
      row.total += total;
    }
    of_.backward_.prepare(in_.weight, scores_, count_, kScoresPitch, tiles, exponentials_);
    of_.backward_.multiply(
        in_.weight, exponentials_, count_, tiles, depth,
        {.c = sums_, .stride = padded_, .epilogue = {.addend = sums_}, .leaves_rotated = true}, scratch_);
  }

  void write(const Row& row, std::span<float> sums) const {
    const double top = std::max(row.top, row.own);
    const double weight = std::exp(row.top - top);  // of the others' exponentials
    const double whole = row.total * weight + std::exp(row.own - top);
    in_.picked[row.index] = static_cast<float>(row.own - top - std::log(whole));

    const std::span own(scratch_, sums.size());
    read_stored_row(in_.weight, of_.packing_, in_.labels[row.index], own);
    const auto of_own = static_cast<float>(row.total * weight / whole);
    const auto of_sum = static_cast<float>(weight / whole);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = own[i] * of_own - sums[i] * of_sum;
    if (of_.packing_.is_integer()) rotate_blocks(sums);
    std::copy_n(sums.data(), width_, in_.derivative + row.index * width_);
  }

  const FrozenLikelihood& of_;
  const Operands& in_;
  Index width_;
  Index padded_;
  float* sums_ = nullptr;
  float* scores_ = nullptr;
  float* inputs_ = nullptr;
  float* exponentials_ = nullptr;
  float* scratch_ = nullptr;
  std::array<Row, kMaxSweepRows> rows_;
  Index count_ = 0;
};

FrozenLikelihood::FrozenLikelihood(const FrozenArithmetic& arithmetic, const Packing& packing, Index rows)
    : loops_(arithmetic.loops),
      packing_(packing),
      forward_(arithmetic, packing, false),
      backward_(arithmetic, packing, true),
      rows_(rows) {
  const Index band = forward_.band_rows();
  block_rows_ = band * even_block(ceil_div(rows, band), kMaxSweepRows / band);
}

Scratch FrozenLikelihood::scratch() const {
  Scratch needed;
  for (const auto& [part, floats] : Sweep::parts_of(*this)) needed.per_thread += floats;
  return needed;
}

void FrozenLikelihood::operator()(const Operands& operands, const KernelContext& context) const {
  const Index width = forward_.depth();
  const Index counted = rows_ - std::count(operands.counts, operands.counts + rows_, 0.0F);
  context.split(counted * kMinShareCost, [&](const Share& share) {
    // Threads share the rows that count evenly, wherever those lie.
    const Range own = share.of(counted);
    Sweep sweep(*this, operands, share.scratch);
    for (Index row = 0, seen = 0; row < rows_; ++row) {
      if (operands.counts[row] != 0) {
        if (seen >= own.first && seen < own.end) sweep.add(row);
        ++seen;
      } else if (share.index == 0) {
        operands.picked[row] = 0;
        std::fill_n(operands.derivative + row * width, width, 0.0F);
      }
    }
    sweep.finish();
  });
}

}  // namespace redpoll::kernels

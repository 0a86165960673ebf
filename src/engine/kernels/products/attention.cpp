#include "engine/kernels/products/attention.h"

#include <utility>

#include "engine/kernels/matrix_nest.h"

namespace redpoll::kernels {

struct MatrixView {
  float* data = nullptr;
  Strided strides{};

  MatrixView transposed() const { return {data, {strides.column, strides.row}}; }
  MatrixView from(Index row, Index column = 0) const {
    return {data != nullptr ? data + row * strides.row + column * strides.column : nullptr, strides};
  }
};

namespace {

// Queries go in bands. A band's scores, and two matrices like them, should stay in the L2 cache.
constexpr Index kAttentionBandFloats = 24 * 1024;
// But each band reads all the keys and values again. Over many keys, a band is always this high, so that a
// causal mask hides much from it.
constexpr Index kMinAttentionRows = 48;
// A key with a bias this low has a probability of exactly 0, unless all of that query's keys do.
constexpr float kHidden = -1e30F;

// The keys that some of these queries see, widened to whole cache lines.
Range visible_keys(MatrixView bias, Index rows, Index keys) {
  if (bias.data == nullptr || bias.strides.column == 0) return {0, keys};
  const auto is_hidden = [](float one) { return one <= kHidden; };
  Range seen{keys, 0};
  for (Index row = 0; row < (bias.strides.row != 0 ? rows : 1); ++row) {
    const float* start = bias.from(row).data;
    const Index first = std::find_if_not(start, start + keys, is_hidden) - start;
    if (first == keys) return {0, keys};
    seen.first = std::min(seen.first, first);
    Index end = keys;
    while (end > seen.end && is_hidden(start[end - 1])) --end;
    seen.end = end;
  }
  return {seen.first / kLineFloats * kLineFloats, std::min(round_up(seen.end, kLineFloats), keys)};
}

}  // namespace

// One thread's heads, one after another.
class Attention::Worker {
 public:
  // With null, it only counts its scratch.
  Worker(const Attention& of, float* scratch) : of_(of), scratch_(scratch) {
    const Index band = of.band_rows_ * of.keys_;
    kept_ = take(band);
    gradient_ = take(band);
    const Index longest = std::max({of.band_rows_, of.keys_, of.key_size_, of.value_size_});
    packing_ = take(packing_floats(*of.loops_, longest, longest));
    if (of.stores_) return;
    scores_ = take(band);
    visible_ = take(2 * ceil_div(of.queries_, of.band_rows_));
    key_.own_copies(*this, of.key_size_);
    value_.own_copies(*this, of.value_size_);
    if (of.pairs_ == nullptr) return;
    const Index widest = std::max({of.keys_, of.key_size_, of.value_size_});
    paired_a_ = take(ceil_div(of.band_rows_, 2) * (widest + 1));
    paired_b_ = take(ceil_div(of.band_rows_, 2) * std::max(of.key_size_, of.value_size_));
  }

  Index scratch_floats() const { return taken_; }

  void run(const Pointers& head) {
    const bool is_backward = head[kQueryGradient] != nullptr;
    const bool has_new_bias = head[kBias] != head_[kBias] || head_[kQuery] == nullptr;
    const Pointers before = std::exchange(head_, head);
    // The queries of a group share their keys and values.
    if (head[kKey] != before[kKey]) read_keys(is_backward);
    if (head[kValue] != before[kValue]) read_values(is_backward);
    if (is_backward) {
      key_.start_gradient(of_, whole(kKeyGradient));
      value_.start_gradient(of_, whole(kValueGradient));
    }
    keys_ = {0, of_.keys_};
    for (Index band = 0; band * of_.band_rows_ < of_.queries_; ++band) {
      rows_ = Range{band * of_.band_rows_, (band + 1) * of_.band_rows_}.within({0, of_.queries_});
      if (!of_.stores_) {
        auto* seen = reinterpret_cast<int32_t*>(visible_) + 2 * band;
        if (has_new_bias) {
          const Range found = visible_keys(whole(kBias).from(rows_.first), rows_.size(), of_.keys_);
          seen[0] = static_cast<int32_t>(found.first);
          seen[1] = static_cast<int32_t>(found.end);
        }
        keys_ = {seen[0], seen[1]};
      }
      is_backward ? backward() : forward();
    }
    if (is_backward) {
      key_.finish_gradient(of_, whole(kKeyGradient));
      value_.finish_gradient(of_, whole(kValueGradient));
    }
  }

 private:
  // A head's keys or values, and their gradient. Over many keys it has compact copies, each in the order that
  // its products read, so that no band packs them again.
  struct Side {
    void own_copies(Worker& worker, Index width) {
      const Index keys = worker.of_.keys_;
      size = width;
      rows = {worker.take(keys * width), {width, 1}};
      columns = {worker.take(width * odd_line_pitch(keys)), {odd_line_pitch(keys), 1}};
      gradient = {worker.take(keys * width), {width, 1}};
    }

    void read(const Attention& of, MatrixView given, bool by_rows, bool by_columns) {
      if (of.stores_) {
        rows = given;
        columns = given.transposed();
        return;
      }
      if (by_rows) of.loops_->copy(given.data, {of.keys_, size, given.strides}, rows.data, rows.strides);
      if (by_columns)
        of.loops_->copy(given.data, {size, of.keys_, given.transposed().strides}, columns.data,
                        columns.strides);
    }

    void start_gradient(const Attention& of, MatrixView given) {
      if (of.stores_) {
        gradient = given;
      } else {
        clear(*of.loops_, gradient.data, of.keys_, size, size);
      }
    }

    void finish_gradient(const Attention& of, MatrixView given) const {
      if (!of.stores_)
        of.loops_->copy(gradient.data, {of.keys_, size, gradient.strides}, given.data, given.strides);
    }

    Index size = 0;
    MatrixView rows;
    MatrixView columns;
    MatrixView gradient;
  };

  float* take(Index floats) {
    const Index start = std::exchange(taken_, taken_ + round_up(floats, kLineFloats));
    return scratch_ != nullptr ? scratch_ + start : nullptr;
  }

  void read_keys(bool is_backward) {
    key_.read(of_, whole(kKey), /*by_rows=*/is_backward && of_.pairs_ == nullptr, /*by_columns=*/true);
    if (of_.pairs_ == nullptr || !is_backward) return;
    // A query's gradient weighs the keys by numbers whose sum is 0, so their mean would add only rounding.
    Pairing keys = pairing(whole(kKey), of_.keys_, key_.size, key_.rows.data, key_.size);
    keys.centres = true;
    of_.pairs_->pair_rows(keys);
  }

  void read_values(bool is_backward) {
    if (of_.pairs_ == nullptr) return value_.read(of_, whole(kValue), !is_backward, is_backward);
    const Index width = is_backward ? ceil_div(value_.size, 2) : value_.size;
    const Pairing values = pairing(whole(kValue), of_.keys_, value_.size, value_.rows.data, width);
    if (!is_backward) return of_.pairs_->pair_rows(values);
    of_.pairs_->pair_columns(values);
    of_.loops_->copy(values.to, {width, of_.keys_, {1, width}}, value_.columns.data, value_.columns.strides);
  }

  static Pairing pairing(MatrixView from, Index rows, Index columns, float* to, Index to_stride) {
    return {from.data, rows, columns, from.strides.row, to, to_stride};
  }

  // These two give the second operand of `product`: the visible keys' rows, and the band's.
  MatrixView visible_rows(const Side& side) const {
    return side.rows.from(of_.pairs_ != nullptr ? keys_.first / 2 : keys_.first);
  }

  MatrixView band_rows(Operand operand, Index size) const {
    if (of_.pairs_ == nullptr) return own(operand);
    of_.pairs_->pair_rows(pairing(own(operand), rows_.size(), size, paired_b_, size));
    return {paired_b_, {size, 1}};
  }

  void compute_probabilities() const {
    float_product(own(kQuery), key_.columns.from(0, keys_.first), probabilities(), rows_.size(),
                  of_.key_size_, keys_.size());
    of_.loops_->attention_softmax(scoring(), probabilities().data);
  }

  void forward() const {
    compute_probabilities();
    product(weights(), visible_rows(value_), own(kResult), rows_.size(), keys_.size(), of_.value_size_);
  }

  void backward() const {
    if (!of_.stores_) compute_probabilities();
    const bool adds = rows_.first > 0 || !of_.stores_;
    const Index rows = rows_.size();
    const Index keys = keys_.size();
    const MatrixView gradient = band_at(gradient_);
    product(own(kResult), value_.columns.from(0, keys_.first), gradient, rows, of_.value_size_, keys);
    of_.loops_->attention_softmax_gradient(scoring(), probabilities().data, gradient.data);
    product(weights().transposed(), band_rows(kResult, value_.size), value_.gradient.from(keys_.first), keys,
            rows, of_.value_size_, adds);
    product(gradient, visible_rows(key_), own(kQueryGradient), rows, keys, of_.key_size_);
    product(gradient.transposed(), band_rows(kQuery, key_.size), key_.gradient.from(keys_.first), keys, rows,
            of_.key_size_, adds);
  }

  MatrixView whole(Operand operand) const { return {head_[operand], of_.strides_[operand]}; }
  MatrixView own(Operand operand) const { return whole(operand).from(rows_.first); }
  MatrixView band_at(float* data) const { return {data, {keys_.size(), 1}}; }
  MatrixView probabilities() const { return of_.stores_ ? own(kProbabilities) : band_at(scores_); }
  MatrixView weights() const { return head_[kKeep] != nullptr ? band_at(kept_) : probabilities(); }

  AttentionSoftmax scoring() const {
    const auto mask = [&](Operand operand) {
      return MaskView{own(operand).from(0, keys_.first).data, of_.strides_[operand]};
    };
    return {rows_.size(), keys_.size(), of_.scale_, mask(kBias), mask(kKeep), kept_};
  }

  void product(MatrixView a, MatrixView b, MatrixView c, Index rows, Index depth, Index columns,
               bool adds = false) const {
    if (of_.pairs_ == nullptr) return float_product(a, b, c, rows, depth, columns, adds);
    const Index pairs = ceil_div(depth, 2);
    const bool by_columns = a.strides.column == 1;
    by_columns ? of_.pairs_->pair_columns(pairing(a, rows, depth, paired_a_, pairs))
               : of_.pairs_->pair_rows(pairing(a.transposed(), depth, rows, paired_a_, rows));
    of_.pairs_->product({paired_a_, by_columns ? Strided{pairs, 1} : Strided{1, rows}, b.data, b.strides.row,
                         c.data, c.strides.row, rows, pairs, columns, adds});
  }

  void float_product(MatrixView a, MatrixView b, MatrixView c, Index rows, Index depth, Index columns,
                     bool adds = false) const {
    const Gemm shape =
        Gemm::of_matrices(*of_.loops_, rows, depth, columns, a.strides, b.strides, c.strides.row);
    multiply(*of_.loops_, shape.at(a.data, b.data, c.data, {.addend = adds ? c.data : nullptr}), packing_);
  }

  const Attention& of_;
  float* scratch_;
  Index taken_ = 0;
  float* kept_ = nullptr;
  float* gradient_ = nullptr;
  float* packing_ = nullptr;
  float* scores_ = nullptr;
  float* paired_a_ = nullptr;
  float* paired_b_ = nullptr;
  float* visible_ = nullptr;  // each band's range of keys, for the current bias
  Side key_;
  Side value_;

  Pointers head_{};
  Range rows_;  // the current band, and the keys that it sees
  Range keys_;
};

Attention::Attention(const Loops& loops, const std::array<std::optional<Layout>, kOperands>& layouts,
                     float scale, const PairLoops* pairs)
    : loops_(&loops), pairs_(pairs), scale_(scale), stores_(layouts[kProbabilities].has_value()) {
  const Shape& shape = layouts[kQuery]->shape;
  const size_t down = shape.size() - 2;
  std::vector<Strides> strides;
  for (size_t i = 0; i < kOperands; ++i) {
    strides.push_back(layouts[i] ? layouts[i]->strides : Strides(shape.size()));
    strides_[i] = {strides[i][down], strides[i][down + 1]};
  }
  for (const Operand operand : {kQuery, kKey, kValue, kResult}) {
    if (stores_ || strides_[operand].column != 1) pairs_ = nullptr;
  }
  heads_ = LoopNest::over(shape, strides, row_major_order(down));
  queries_ = shape[down];
  key_size_ = shape[down + 1];
  keys_ = layouts[kValue]->shape[down];
  value_size_ = layouts[kValue]->shape[down + 1];
  band_rows_ = stores_ ? even_block(queries_, std::max(kMinAttentionRows, kAttentionBandFloats / keys_))
                       : std::min(queries_, kMinAttentionRows);
}

Scratch Attention::scratch() const { return {.per_thread = Worker(*this, nullptr).scratch_floats()}; }

void Attention::operator()(const Pointers& operands, const KernelContext& context) const {
  const Index count = element_count(heads_.sizes);
  const Index cost = count * queries_ * keys_ * (key_size_ + value_size_) / kMultiplyAddsPerMove;
  context.split(cost, [&](const Share& share) {
    const Range heads = share.of(count);
    Worker worker(*this, share.scratch);
    for (Index index = heads.first; index < heads.end; ++index) {
      const auto at = offsets_at<kOperands>(heads_, index);
      Pointers head = operands;
      for (size_t i = 0; i < kOperands; ++i) head[i] += head[i] != nullptr ? at[i] : 0;
      worker.run(head);
    }
  });
}

}  // namespace redpoll::kernels

#include "engine/kernels/products/attention.h"

#include "engine/kernels/matrix_nest.h"

namespace redpoll::kernels {
namespace {

// Queries go in bands. A band's scores, and two matrices like them, should stay in the L2 cache.
constexpr Index kAttentionBandFloats = 24 * 1024;
// But each band transposes the keys again.
constexpr Index kMinAttentionRows = 48;

}  // namespace

struct MatrixView {
  float* data;
  Strided strides;

  MatrixView transposed() const { return {data, {strides.column, strides.row}}; }
};

// A band of consecutive queries of one head.
class Attention::Band {
 public:
  Band(const Attention& of, const Pointers& head, Range rows, float* scratch)
      : of_(of),
        head_(head),
        rows_(rows),
        kept_{scratch, {of.keys_, 1}},
        gradient_{kept_.data + of.band_rows_ * of.keys_, {of.keys_, 1}},
        packing_(scratch + round_up(2 * of.band_rows_ * of.keys_, kLineFloats)) {}

  void forward() const {
    const MatrixView probabilities = own(kProbabilities);
    product(own(kQuery), whole(kKey).transposed(), probabilities, rows_.size(), of_.key_size_, of_.keys_);
    of_.loops_->attention_softmax(scoring(), probabilities.data);
    product(weights(), whole(kValue), own(kResult), rows_.size(), of_.keys_, of_.value_size_);
  }

  void backward() const {
    const bool adds = rows_.first > 0;
    product(own(kResult), whole(kValue).transposed(), gradient_, rows_.size(), of_.value_size_, of_.keys_);
    of_.loops_->attention_softmax_gradient(scoring(), own(kProbabilities).data, gradient_.data);
    product(weights().transposed(), own(kResult), whole(kValueGradient), of_.keys_, rows_.size(),
            of_.value_size_, adds);
    product(gradient_, whole(kKey), own(kQueryGradient), rows_.size(), of_.keys_, of_.key_size_);
    product(gradient_.transposed(), own(kQuery), whole(kKeyGradient), of_.keys_, rows_.size(), of_.key_size_,
            adds);
  }

 private:
  MatrixView whole(Operand operand) const { return {head_[operand], of_.strides_[operand]}; }

  MatrixView own(Operand operand) const {
    MatrixView view = whole(operand);
    if (view.data != nullptr) view.data += rows_.first * view.strides.row;
    return view;
  }

  MatrixView weights() const { return head_[kKeep] != nullptr ? kept_ : own(kProbabilities); }

  AttentionSoftmax scoring() const {
    const auto mask = [&](Operand operand) { return MaskView{own(operand).data, of_.strides_[operand]}; };
    return {rows_.size(), of_.keys_, of_.scale_, mask(kBias), mask(kKeep), kept_.data};
  }

  void product(MatrixView a, MatrixView b, MatrixView c, Index rows, Index depth, Index columns,
               bool adds = false) const {
    const Gemm shape =
        Gemm::of_matrices(*of_.loops_, rows, depth, columns, a.strides, b.strides, c.strides.row);
    multiply(*of_.loops_, shape.at(a.data, b.data, c.data, {.addend = adds ? c.data : nullptr}), packing_);
  }

  const Attention& of_;
  const Pointers& head_;
  Range rows_;
  MatrixView kept_;
  MatrixView gradient_;
  float* packing_;
};

Attention::Attention(const Loops& loops, const std::array<std::optional<Layout>, kOperands>& layouts,
                     float scale)
    : loops_(&loops), scale_(scale) {
  const Shape& shape = layouts[kQuery]->shape;
  const size_t down = shape.size() - 2;
  std::vector<Strides> strides;
  for (size_t i = 0; i < kOperands; ++i) {
    strides.push_back(layouts[i] ? layouts[i]->strides : Strides(shape.size()));
    strides_[i] = {strides[i][down], strides[i][down + 1]};
  }
  heads_ = LoopNest::over(shape, strides, row_major_order(down));
  queries_ = shape[down];
  key_size_ = shape[down + 1];
  keys_ = layouts[kValue]->shape[down];
  value_size_ = layouts[kValue]->shape[down + 1];
  band_rows_ = even_block(queries_, std::max(kMinAttentionRows, kAttentionBandFloats / keys_));
}

Scratch Attention::scratch() const {
  const Index longest = std::max({band_rows_, keys_, key_size_, value_size_});
  return {.per_thread =
              round_up(2 * band_rows_ * keys_, kLineFloats) + packing_floats(*loops_, longest, longest)};
}

void Attention::operator()(const Pointers& operands, const KernelContext& context) const {
  const Index count = element_count(heads_.sizes);
  const Index cost = count * queries_ * keys_ * (key_size_ + value_size_) / kMultiplyAddsPerMove;
  context.split(cost, [&](const Share& share) {
    const Range heads = share.of(count);
    for (Index index = heads.first; index < heads.end; ++index) {
      const auto at = offsets_at<kOperands>(heads_, index);
      Pointers head = operands;
      for (size_t i = 0; i < kOperands; ++i) head[i] += head[i] != nullptr ? at[i] : 0;
      for (Index row = 0; row < queries_; row += band_rows_) {
        const Band band(*this, head, {row, std::min(row + band_rows_, queries_)}, share.scratch);
        head[kQueryGradient] == nullptr ? band.forward() : band.backward();
      }
    }
  });
}

}  // namespace redpoll::kernels

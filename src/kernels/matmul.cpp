#include "kernels/matmul.h"

#include <algorithm>

namespace redpoll::kernels {
namespace {

// The widest tile. A packed panel is used at once, while it is still in cache.
constexpr Index kPanelVectors = 4;

}  // namespace

MatMul::MatMul(const Loops& loops, const Layout& a, const Layout& b, const Layout& c) : loops_(&loops) {
  const size_t rows = c.shape.size() - 2;
  const size_t columns = rows + 1;
  batches_ = LoopNest::over(c.shape, {a.strides, b.strides, c.strides}, row_major_order(rows));
  b_strides_ = {b.strides[rows], b.strides[columns]};
  product_ = {.rows = c.shape[rows],
              .columns = c.shape[columns],
              .depth = a.shape[columns],
              .a_rows = {nullptr, a.strides[rows]},
              .c_rows = {nullptr, c.strides[rows]},
              .a_step = a.strides[columns],
              .b_step = b_strides_.row,
              .blocks = &kWholeDepth,
              .block_count = 1};
  packs_ = product_.columns > 1 && b_strides_.column != 1;
  panel_ = packs_ ? std::min(kPanelVectors * loops.lanes, round_up(product_.columns, loops.lanes))
                  : product_.columns;
}

void MatMul::operator()(const float* a, const float* b, float* c, const Epilogue& epilogue,
                        float* scratch) const {
  Product product = product_;
  batches_.for_each<3>([&](const auto& at) {
    for (Index column = 0; column < product_.columns; column += panel_) {
      product.a = a + at[0];
      product.b = b + at[1] + column * b_strides_.column;
      product.c = c + at[2] + column;
      product.columns = std::min(panel_, product_.columns - column);
      product.epilogue = advanced(epilogue, at[2] + column, column);
      if (packs_) {
        loops_->copy(product.b, {product.depth, product.columns, b_strides_}, scratch, {panel_, 1});
        product.b = scratch;
        product.b_step = panel_;
      }
      loops_->product(product);
    }
  });
}

}  // namespace redpoll::kernels

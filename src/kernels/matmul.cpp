#include "kernels/matmul.h"

#include <algorithm>

#include "kernels/slabs.h"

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
  panel_ = std::min(kPanelVectors * loops.lanes, round_up(product_.columns, loops.lanes));
}

Index MatMul::scratch_floats() const {
  return packs_ ? even_piece(product_.depth, kMostSlabDepth) * panel_ : 0;
}

void MatMul::operator()(const float* a, const float* b, float* c, const Epilogue& epilogue,
                        float* scratch) const {
  Product product = product_;
  batches_.for_each<3>([&](const auto& at) {
    product.a = a + at[0];
    product.b = b + at[1];
    product.c = c + at[2];
    product.epilogue = advanced(epilogue, at[2], 0);
    for_each_slab(product,
                  [&](const Product& slab) { packs_ ? run_packed(slab, scratch) : loops_->product(slab); });
  });
}

void MatMul::run_packed(const Product& whole, float* scratch) const {
  Product panel = whole;
  panel.b = scratch;
  panel.b_step = panel_;
  for (Index column = 0; column < whole.columns; column += panel_) {
    panel.c = whole.c + column;
    panel.columns = std::min(panel_, whole.columns - column);
    panel.epilogue = advanced(whole.epilogue, column, column);
    loops_->copy(whole.b + column * b_strides_.column, {whole.depth, panel.columns, b_strides_}, scratch,
                 {panel_, 1});
    loops_->product(panel);
  }
}

}  // namespace redpoll::kernels

#include "engine/kernels/products/matmul.h"

#include "engine/kernels/matrix_nest.h"

namespace redpoll::kernels {
namespace {

// Each part of the depth is about a slab or more.
constexpr Index kMinPartDepth = 256;

}  // namespace

MatMul::MatMul(const Loops& loops, const Layout& a, const Layout& b, const Layout& c, bool updates)
    : loops_(&loops) {
  const size_t down = c.shape.size() - 2;
  const size_t across = down + 1;
  const Index rows = c.shape[down];
  const Index columns = c.shape[across];
  const Index depth = a.shape[across];
  batches_ = LoopNest::over(c.shape, {a.strides, b.strides, c.strides}, row_major_order(down));
  gemm_ = Gemm::of_matrices(loops, rows, depth, columns, {a.strides[down], a.strides[across]},
                            {b.strides[down], b.strides[across]}, c.strides[down]);
  if (updates) gemm_.by_dots = gemm_.streams = false;
  const bool packs = !gemm_.by_dots && (gemm_.b_column != 1 || rows >= kMinPackedRows);
  scratch_floats_ = (packs ? packing_floats(loops, depth, columns) : 0) + gemm_.consider_transposing_a(loops);
  const Index moved = (rows + columns) * depth + rows * columns;
  cost_ = element_count(batches_.sizes) * std::max(moved, rows * columns * depth / kMultiplyAddsPerMove);
  // Threads share the least data if they split the longest side.
  if (batches_.sizes.empty() && depth > std::max(rows, columns) && (rows == 1 || c.strides[down] == columns))
    sums_ = {loops, rows * columns, depth / kMinPartDepth, cost_};
}

void MatMul::operator()(const float* a, const float* b, float* c, const Epilogue& epilogue,
                        const KernelContext& context) const {
  if (sums_.parts() > 1) return sum_in_parts(gemm_.at(a, b, c, epilogue), context);
  context.split(cost_, [&](const Share& share) {
    if (batches_.sizes.empty()) {
      const Gemm whole = gemm_.at(a, b, c, epilogue);
      const Product& p = whole.product;
      if (share.count == 1) return multiply(*loops_, whole, share.scratch);
      return multiply(*loops_,
                      2 * p.rows >= p.columns ? whole.only_rows(share.of(p.rows))
                                              : whole.only_columns(share.of(p.columns, kLineFloats)),
                      share.scratch);
    }
    const Range batches = share.of(element_count(batches_.sizes));
    for (Index batch = batches.first; batch < batches.end; ++batch) {
      const auto at = offsets_at<3>(batches_, batch);
      multiply(*loops_, gemm_.at(a + at[0], b + at[1], c + at[2], advanced(epilogue, at[2], 0)),
               share.scratch);
    }
  });
}

void MatMul::sum_in_parts(const Gemm& whole, const KernelContext& context) const {
  const Product& p = whole.product;
  RP_CHECK(p.epilogue.optimizer == nullptr);
  sums_(context, context.shared(), p.c, [&](const Share& share, float* sums) {
    const Range depth = share.of(p.depth, kLineFloats);
    Gemm part = whole.at(p.a + depth.first * p.a_step, p.b + depth.first * p.b_step, sums, {.addend = sums});
    part.product.depth = depth.size();
    multiply(*loops_, part, share.scratch);
  });
  loops_->finish(p.epilogue, p.c, p.rows, p.columns, p.columns);
}

}  // namespace redpoll::kernels

// The vector loops (micro-kernels): a table of functions that vector/ builds once for each instruction set,
// and their arguments. Everything here is plain data, so that no inline function is shared between code built
// for different processors.
//
// A loop may read, but never changes, up to `kOverread` bytes past the end of any operand.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/graph/function.h"
#include "engine/graph/window.h"

namespace redpoll::kernels {

using graph::Function;
using graph::Reduction;
using graph::Slide;
using graph::Window;

using Index = ptrdiff_t;

constexpr Index kOverread = 64;
/// Floats in a cache line. Pieces of scratch start on one.
constexpr Index kLineFloats = 16;

struct SgdStep {
  float learning_rate;
  float momentum;
  float gradient_share;  // 1 - dampening, but 1 in the first step
  float weight_decay;
  bool nesterov;
};

struct AdamStep {
  float step_size;        // the learning rate over the first bias correction
  float root_correction;  // the square root of the second
  float first_share;      // 1 - beta1
  float beta2;
  float second_share;  // 1 - beta2
  float epsilon;
  float weight_decay;  // added to the gradient
  float weight_scale;  // AdamW's decay
};

/// One step of the optimiser: either `sgd` or `adam` is set. The entry of a buffer for the weight at `w` is
/// at the offset `w - weights`.
struct OptimizerStep {
  const SgdStep* sgd;
  const AdamStep* adam;
  const float* weights;  // where the trainable state starts
  float* first;          // SGD's velocity, null without momentum; or Adam's first moment
  float* second;         // Adam's second moment
  float* largest;        // its running maximum; null without AMSGrad
};

/// See compile::Epilogue. Null stands for absent; all but `bias` are laid out as the result.
struct Epilogue {
  const float* bias;
  const float* addend;
  bool relu;
  const float* gate;
  float cap;                       // of the ReLU or the gate; 0 for none
  const OptimizerStep* optimizer;  // if set, the result is a gradient that updates the weights in C
};

/// Row `i` starts at `table[i]`, or without a table at `i * stride`.
struct Rows {
  const int32_t* table;
  Index stride;
};

/// A pair of offsets, one into each of two operands.
struct Block {
  int32_t a;
  int32_t b;
};

/// Rows of memory to prefetch.
struct Prefetch {
  const float* start;
  Index rows;
  Index floats;
  Index stride;
};

/// The arguments of the GEMM micro-kernel, which computes
///
///   c[row, column] = sum over blocks and k < depth of
///                    a[row + block.a + k * a_step] * b[block.b + k * b_step + column]
///
/// `rows`, `columns` and `depth` are BLAS's M, N and K. With the right tables of rows and blocks, this is
/// also any pass of a convolution (indirect GEMM), so no im2col copy is made.
struct Product {
  const float* a;
  const float* b;
  float* c;
  Index rows;
  Index columns;
  Index depth;
  Rows a_rows;
  Rows c_rows;
  Index a_step;
  Index b_step;
  const Block* blocks;
  Index block_count;
  Epilogue epilogue;
  Prefetch prefetch;  // issued a little at a time, between tiles
};

/// A non-zero of a sparse matrix, and where the dense row that it multiplies starts.
struct SparseEntry {
  float weight;
  int32_t start;
};

struct SparseRow {
  int32_t first;  // its range of entries
  int32_t end;
  int32_t target;  // where its row of C starts
};

/// A sparse A times a dense B. For each row and each of the vectors,
///
///   c[row.target + vector.b] += sum over the row's entries of weight * b[start + vector.a]
///
/// Every lane is written.
struct SparseProduct {
  const SparseEntry* entries;
  const SparseRow* rows;
  Index row_count;
  const Block* vectors;
  Index vector_count;
  const float* b;
  float* c;
};

/// `count` evenly spaced blocks, with their strides in the two operands.
struct BlockRun {
  Index count;
  Index a;
  Index b;
};

/// Blocks in rows and columns, such as the taps of a filter.
struct BlockGrid {
  BlockRun down;
  BlockRun across;
};

/// Pixels that all use the same taps, channel by channel. For a tap, the pixel at `target[targets[p]]` reads
/// `source[sources[p] + tap.a]` and the weights at `filter[tap.b]`.
struct Stencil {
  const int32_t* sources;
  const int32_t* targets;
  Index pixels;
  BlockGrid taps;
  Index channels;
};

/// A matrix's strides, in elements.
struct Strided {
  Index row;
  Index column;
};

struct Matrix {
  Index rows;
  Index columns;
  Strided strides;
};

/// A normalisation with coefficients for each column. Forward it computes `(x - mean) * factor + offset`;
/// backward, from the gradient `g`, `g * factor + (x - mean) * slope + offset`.
struct ColumnNorm {
  const float* x;
  Index rows;
  Index columns;
  const float* means;
  const float* factors;
  const float* offsets;
  const float* slopes;
};

/// A normalisation in which each row has its own statistics.
struct LayerNorm {
  const float* x;
  Index rows;
  Index columns;
  const float* scale;
  float epsilon;
  float* means;  // written by the forward loop, read by the backward one
  float* variances;
  bool centres;  // off for RMS norm
};

/// Rows of graph::Rotary: x, the cosines, the sines and the result, each with columns of stride 1.
struct RotaryRows {
  const float* x;
  const float* cos;
  const float* sin;
  float* y;
  Index strides[4];
  Index rows;
  Index half;
  bool adjoint;
};

struct NormalizationGradients {
  float* x;
  float* scale;
  float* shift;
};

/// A mask of attention, whose columns have stride 0 or 1; absent if `data` is null.
struct MaskView {
  const float* data;
  Strided strides;
};

/// The softmax within attention, over a matrix of scores; see graph::Attention.
struct AttentionSoftmax {
  Index rows;
  Index columns;
  float scale;
  MaskView bias;
  MaskView keep;
  float* kept;  // where the probabilities times `keep` go
};

/// An elementwise function over contiguous floats. `out` may be one of the operands.
using MapLoop = void (*)(float* out, const float* const* operands, Index count);

/// The loops of one instruction set.
struct Loops {
  const char* name;
  Index lanes;  // floats in a vector
  Index panel;  // the width of a panel of B, which is that of the usual tile of C (BLIS's NR)

  void (*product)(const Product&);
  /// The same for one block in which A and B are both contiguous along the depth, so that B is `b[column *
  /// b_step + k]`. Of the epilogue, only the addend is applied.
  void (*dot_product)(const Product&);
  void (*sparse_product)(const SparseProduct&);
  /// Applies an epilogue, which has no optimiser, to a stored matrix.
  void (*finish)(const Epilogue&, float* c, Index rows, Index columns, Index row_stride);
  void (*depthwise)(const Stencil&, const float* source, const float* filter, float* target, const Epilogue&);
  /// Adds to `filter`.
  void (*depthwise_filter_gradient)(const Stencil&, const float* source, const float* target, float* filter);
  /// The argmax index of a tap of pixel `p` is `first_indices[p] + tap.b`.
  void (*max_pool)(const Stencil&, const float* first_indices, const float* image, float* maxima,
                   float* argmax);
  /// Writes the pixels that the stencil reads, or adds to them.
  void (*max_unpool)(const Stencil&, const float* first_indices, const float* values, const float* argmax,
                     bool add, float* image);

  /// Moves bits, so it serves any type. Fast for runs, repeats and transposes.
  void (*copy)(const float* from, const Matrix& layout, float* to, Strided to_strides);
  /// Packing. Row `i` of the source starts at `from + starts[i]`. It becomes a row of the target, padded to
  /// whole vectors, or a column.
  void (*pack_rows)(const float* from, const int32_t* starts, Index rows, Index columns, float* to,
                    Index pitch);
  void (*pack_as_columns)(const float* from, const int32_t* starts, Index rows, Index columns, float* to,
                          Index pitch);
  MapLoop (*map_loop)(Function);
  /// Sums and maxima of a matrix with columns of stride 1, combined into what `out` holds.
  void (*reduce_each_row)(Reduction, const float* x, const Matrix& layout, float* out, Index out_stride);
  void (*reduce_each_column)(Reduction, const float* x, const Matrix& layout, float* out);
  /// Numbers `first` and up of the key's stream.
  void (*uniform)(uint64_t key, Index first, Index count, float* out);

  /// Each column's mean, and its sum of squared distances from that mean. `compensation` is scratch.
  void (*column_moments)(const float* x, Index rows, Index columns, float* means, float* squares,
                         float* compensation);
  /// Each column's sums of `g`, and of `g * (x - mean)`.
  void (*column_gradient_sums)(const ColumnNorm&, const float* gradient, float* sums, float* dots);
  void (*standardize)(const ColumnNorm&, float* y, const Epilogue&);
  void (*standardize_gradient)(const ColumnNorm&, const float* gradient, float* out);
  void (*layer_norm)(const LayerNorm&, const float* shift, float* y, const Epilogue&);
  /// Adds to the gradients of the scale and the shift.
  void (*layer_norm_gradient)(const LayerNorm&, const float* gradient, const NormalizationGradients&);

  void (*softmax)(const float* x, Index rows, Index columns, bool log, float* y);
  /// The labels are in range.
  void (*log_likelihood)(const float* x, const int64_t* labels, Index rows, Index columns, float* picked,
                         float* derivative);
  /// A step of an online softmax. Raises `top` to the largest of x, turns x into exp(x - top), and returns
  /// their sum.
  float (*exponentiate_piece)(float* x, Index count, float* top);
  void (*rotary)(const RotaryRows&);
  /// Turns scores into probabilities.
  void (*attention_softmax)(const AttentionSoftmax&, float* scores);
  /// Turns the gradient of the kept probabilities into that of the scores.
  void (*attention_softmax_gradient)(const AttentionSoftmax&, const float* probabilities, float* gradient);

  /// For SGD, a null gradient stands for zeros.
  void (*step)(const OptimizerStep&, const float* gradient, float* weights, Index count);

  /// Runs nothing but multiply-adds, to measure the peak. Returns the count of floating-point operations.
  double (*spin_multiply_add)(Index iterations);
};

}  // namespace redpoll::kernels

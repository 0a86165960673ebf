// The inner loops, which are built once per instruction set. Everything here is plain data, so that no inline
// function is shared between code built for different processors.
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

/// One step of the optimiser, which is SGD or Adam. Its slots mirror the trainable state.
struct Stepper {
  const SgdStep* sgd;
  const AdamStep* adam;
  const float* weights;  // where that state starts
  float* first;          // the velocity, or Adam's mean; null without momentum
  float* second;
  float* largest;  // null without AMSGrad
};

/// See compile::Epilogue. Null stands for absent; all but `bias` are laid out as the result.
struct Epilogue {
  const float* bias;
  const float* addend;
  bool relu;
  const float* gate;
  float cap;               // of the ReLU or the gate; 0 for none
  const Stepper* stepper;  // the result is not stored, but steps the weights that are there
};

/// Row `i` starts at `table[i]`, or without a table at `i * stride`.
struct Rows {
  const int32_t* table;
  Index stride;
};

struct Block {
  int32_t a;
  int32_t b;
};

/// Rows of memory that will be wanted soon.
struct Ahead {
  const float* start;
  Index rows;
  Index floats;
  Index stride;
};

/// c[row, column] = sum over blocks and k < depth of a[row + block.a + k * a_step] * b[block.b + k * b_step +
/// column]
///
/// With the right tables this is a matrix product or any pass of a convolution, and nothing is unfolded.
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
  Ahead ahead;  // fetched bit by bit meanwhile
};

/// A number in a sparse matrix, and where the dense row that it multiplies starts.
struct Pick {
  float weight;
  int32_t start;
};

struct SparseRow {
  int32_t first;  // among the picks
  int32_t end;
  int32_t target;
};

/// For each row and each of the vectors, c[row.target + vector.b] += sum over the row's picks of weight *
/// b[start + vector.a]. Every lane is written.
struct SparseProduct {
  const Pick* picks;
  const SparseRow* rows;
  Index row_count;
  const Block* vectors;
  Index vector_count;
  const float* b;
  float* c;
};

/// `count` blocks, each this much further on than the last.
struct Walk {
  Index count;
  Index a;
  Index b;
};

/// Blocks in rows and columns, such as the taps of a filter.
struct Grid {
  Walk down;
  Walk across;
};

/// Pixels that all see through the same taps, channel by channel. Through a tap, pixel `p` of the target sees
/// `source[sources[p] + tap.a]` with the weights at `filter[tap.b]`.
struct Sight {
  const int32_t* sources;
  const int32_t* targets;
  Index pixels;
  Grid taps;
  Index channels;
};

struct Strided {
  Index row;
  Index column;
};

struct Matrix {
  Index rows;
  Index columns;
  Strided strides;
};

/// What a normalisation does to each column: `(x - mean) * factor + offset`. For the gradient `g` it is
/// `g * factor + (x - mean) * slope + offset`.
struct Standardizing {
  const float* x;
  Index rows;
  Index columns;
  const float* means;
  const float* factors;
  const float* offsets;
  const float* slopes;
};

/// Each row has its own statistics.
struct LayerNorm {
  const float* x;
  Index rows;
  Index columns;
  const float* scale;
  float epsilon;
  float* means;  // written by the forward loop, read by the backward one
  float* variances;
};

struct NormalizationGradients {
  float* x;
  float* scale;
  float* shift;
};

/// A matrix whose columns have stride 0 or 1; absent if `data` is null.
struct Overlay {
  const float* data;
  Strided strides;
};

/// See graph::Attention.
struct Weighing {
  Index rows;
  Index columns;
  float scale;
  Overlay bias;
  Overlay keep;
  float* kept;  // where the probabilities times `keep` go
};

/// `out` may be one of the operands.
using MapLoop = void (*)(float* out, const float* const* operands, Index count);

struct Loops {
  const char* name;
  Index lanes;
  Index panel;  // the columns of the usual tile

  void (*product)(const Product&);
  /// The same for one block in which both run along the depth, so that B is `b[column * b_step + k]`. Of the
  /// epilogue, only the addend counts.
  void (*dot_product)(const Product&);
  void (*sparse_product)(const SparseProduct&);
  /// An epilogue without a stepper, by itself.
  void (*finish)(const Epilogue&, float* c, Index rows, Index columns, Index row_stride);
  void (*depthwise)(const Sight&, const float* source, const float* filter, float* target, const Epilogue&);
  /// Adds to `filter`.
  void (*depthwise_filter_gradient)(const Sight&, const float* source, const float* target, float* filter);
  /// The place of a tap is `first_places[p] + tap.b`.
  void (*max_pool)(const Sight&, const float* first_places, const float* image, float* maxima, float* places);
  /// Writes the pixels in sight, or adds to them.
  void (*max_unpool)(const Sight&, const float* first_places, const float* values, const float* places,
                     bool add, float* image);

  /// Moves bits, so it serves any type. Fast for runs, repeats and transposes.
  void (*copy)(const float* from, const Matrix& layout, float* to, Strided to_strides);
  /// Row `i` of the source starts at `from + starts[i]`. It becomes a row of the target, in whole vectors, or
  /// a column.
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

  /// Each column's mean, and the sum of the squares of the distances from it. `lost` is room to work.
  void (*column_moments)(const float* x, Index rows, Index columns, float* means, float* squares,
                         float* lost);
  /// Each column's sums of `g`, and of `g * (x - mean)`.
  void (*column_alignments)(const Standardizing&, const float* gradient, float* sums, float* aligned);
  void (*standardize)(const Standardizing&, float* y, const Epilogue&);
  void (*standardize_gradient)(const Standardizing&, const float* gradient, float* out);
  void (*layer_norm)(const LayerNorm&, const float* shift, float* y, const Epilogue&);
  /// Adds to the gradients of the scale and the shift.
  void (*layer_norm_gradient)(const LayerNorm&, const float* gradient, const NormalizationGradients&);

  void (*softmax)(const float* x, Index rows, Index columns, bool log, float* y);
  /// The labels are in range.
  void (*log_likelihood)(const float* x, const int64_t* labels, Index rows, Index columns, float* picked,
                         float* derivative);
  /// Turns scores into probabilities.
  void (*weigh)(const Weighing&, float* scores);
  /// Turns the gradient of the kept probabilities into that of the scores.
  void (*weigh_gradient)(const Weighing&, const float* probabilities, float* gradient);

  /// For SGD, a null gradient stands for zeros.
  void (*step)(const Stepper&, const float* gradient, float* weights, Index count);

  /// Nothing but multiply-adds; returns how many floating-point operations that was.
  double (*spin_multiply_add)(Index turns);
};

}  // namespace redpoll::kernels

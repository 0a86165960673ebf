// The inner loops, which are built once per instruction set. Everything here is plain data, so that no inline
// function is shared between code built for different processors.
//
// A loop may read, but never changes, up to `kOverread` bytes past the end of any operand.
#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/function.h"
#include "graph/window.h"

namespace redpoll::kernels {

using graph::Function;
using graph::Reduction;
using graph::Slide;
using graph::Window;

using Index = ptrdiff_t;

constexpr Index kOverread = 64;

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

/// See compile::Epilogue. Null stands for absent; all but `bias` are laid out as the result.
struct Epilogue {
  const float* bias;
  const float* addend;
  bool relu;
  const float* gate;
  const SgdStep* sgd;  // the result is not stored, but steps the weights that are there
  float* velocity;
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
};

/// A convolution with one filter per channel. Pixel `p` of the features sees `image[pixels[p] + taps[t].a]`
/// through `filter[taps[t].b]`.
struct Depthwise {
  const int32_t* pixels;
  Index pixel_count;
  const Block* taps;
  Index tap_count;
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

struct Pooling {
  Window window;
  Index images;
  Index channels;
};

/// See graph::Normalize.
struct Normalization {
  Index batches;
  Index rows;
  Index channels;
  Index groups;
  float epsilon;
  const float* x;
  const float* scale;
  float* mean;  // written by the forward loop, read by the backward one
  float* variance;
  float* scratch;  // of `kNormalizationScratch * channels` floats
};

constexpr Index kNormalizationScratch = 7;

struct NormalizationGradients {
  float* x;
  float* scale;
  float* shift;
};

/// `out` may be one of the operands.
using MapLoop = void (*)(float* out, const float* const* operands, Index count);

struct Loops {
  const char* name;
  Index lanes;

  void (*product)(const Product&);
  void (*depthwise)(const Depthwise&, const float* image, const float* filter, float* features,
                    const Epilogue&);
  /// These two add to their result.
  void (*depthwise_image_gradient)(const Depthwise&, const float* features, const float* filter,
                                   float* image);
  void (*depthwise_filter_gradient)(const Depthwise&, const float* image, const float* features,
                                    float* filter);

  /// Moves bits, so it serves any type. Fast for runs, repeats and transposes.
  void (*copy)(const float* from, const Matrix& layout, float* to, Strided to_strides);
  MapLoop (*map_loop)(Function);
  /// Sums and maxima of a matrix with columns of stride 1, combined into what `out` holds.
  void (*reduce_each_row)(Reduction, const float* x, const Matrix& layout, float* out, Index out_stride);
  void (*reduce_each_column)(Reduction, const float* x, const Matrix& layout, float* out);
  void (*uniform)(uint64_t key, float* out, Index count);

  void (*max_pool)(const Pooling&, const float* image, float* maxima, float* places);
  void (*max_unpool)(const Pooling&, const float* values, const float* places, float* image);
  void (*normalize)(const Normalization&, const float* shift, float* y, const Epilogue&);
  void (*normalize_gradient)(const Normalization&, const float* gradient, const NormalizationGradients&);
  void (*softmax)(const float* x, Index rows, Index columns, bool log, float* y);
  /// The labels are in range.
  void (*log_likelihood)(const float* x, const int64_t* labels, Index rows, Index columns, float* picked,
                         float* derivative);

  /// `velocity` and `largest` are null without momentum and AMSGrad.
  void (*sgd)(const SgdStep&, const float* gradient, float* weights, float* velocity, Index count);
  void (*adam)(const AdamStep&, const float* gradient, float* weights, float* first, float* second,
               float* largest, Index count);

  /// Nothing but multiply-adds; returns how many floating-point operations that was.
  double (*spin_multiply_add)(Index turns);
};

}  // namespace redpoll::kernels

// This instruction set's loops; kernels/loops.h says what each does.
#pragma once

#include "engine/kernels/loops.h"

namespace redpoll::kernels::RP_ISA {

void product(const Product& product);
void dot_product(const Product& product);
void sparse_product(const SparseProduct& product);
void finish(const Epilogue& epilogue, float* c, Index rows, Index columns, Index row_stride);
double spin_multiply_add(Index iterations);

void depthwise(const Stencil& stencil, const float* source, const float* filter, float* target,
               const Epilogue& epilogue);
void depthwise_filter_gradient(const Stencil& stencil, const float* source, const float* target,
                               float* filter);

void max_pool(const Stencil& stencil, const float* first_indices, const float* image, float* maxima,
              float* argmax);
void max_unpool(const Stencil& stencil, const float* first_indices, const float* values, const float* argmax,
                bool add, float* image);

void copy(const float* from, const Matrix& layout, float* to, Strided to_strides);
void pack_rows(const float* from, const int32_t* starts, Index rows, Index columns, float* to, Index pitch);
void pack_as_columns(const float* from, const int32_t* starts, Index rows, Index columns, float* to,
                     Index pitch);

MapLoop map_loop(Function function);
void rotary(const RotaryRows& rows);
void uniform(uint64_t key, Index first, Index count, float* out);

void reduce_each_row(Reduction kind, const float* x, const Matrix& layout, float* out, Index out_stride);
void reduce_each_column(Reduction kind, const float* x, const Matrix& layout, float* out);

void column_moments(const float* x, Index rows, Index columns, float* means, float* squares,
                    float* compensation);
void column_gradient_sums(const ColumnNorm& of, const float* gradient, float* sums, float* dots);
void standardize(const ColumnNorm& of, float* y, const Epilogue& epilogue);
void standardize_gradient(const ColumnNorm& of, const float* gradient, float* out);

void layer_norm(const LayerNorm& norm, const float* shift, float* y, const Epilogue& epilogue);
void layer_norm_gradient(const LayerNorm& norm, const float* gradient, const NormalizationGradients& out);

void softmax(const float* x, Index rows, Index columns, bool take_log, float* y);
void log_likelihood(const float* x, const int64_t* labels, Index rows, Index columns, float* picked,
                    float* derivative);
float exponentiate_piece(float* x, Index count, float* top);
void attention_softmax(const AttentionSoftmax& scoring, float* scores);
void attention_softmax_gradient(const AttentionSoftmax& scoring, const float* probabilities, float* gradient);

void step(const OptimizerStep& optimizer, const float* gradient, float* weights, Index count);

}  // namespace redpoll::kernels::RP_ISA

// This instruction set's loops; kernels/loops.h says what each does.
#pragma once

#include "kernels/loops.h"

namespace redpoll::kernels::RP_ISA {

void product(const Product& product);
double spin_multiply_add(Index turns);

void depthwise(const Depthwise& conv, const float* image, const float* filter, float* features,
               const Epilogue& epilogue);
void depthwise_image_gradient(const Depthwise& conv, const float* features, const float* filter,
                              float* image);
void depthwise_filter_gradient(const Depthwise& conv, const float* image, const float* features,
                               float* filter);

void copy(const float* from, const Matrix& layout, float* to, Strided to_strides);

MapLoop map_loop(Function function);
void uniform(uint64_t key, float* out, Index count);

void reduce_each_row(Reduction kind, const float* x, const Matrix& layout, float* out, Index out_stride);
void reduce_each_column(Reduction kind, const float* x, const Matrix& layout, float* out);
void softmax(const float* x, Index rows, Index columns, bool take_log, float* y);
void log_likelihood(const float* x, const int64_t* labels, Index rows, Index columns, float* picked,
                    float* derivative);

void max_pool(const Pooling& pool, const float* image, float* maxima, float* places);
void max_unpool(const Pooling& pool, const float* values, const float* places, float* image);

void normalize(const Normalization& norm, const float* shift, float* y, const Epilogue& epilogue);
void normalize_gradient(const Normalization& norm, const float* gradient, const NormalizationGradients& out);

void sgd(const SgdStep& step, const float* gradient, float* weights, float* velocity, Index count);
void adam(const AdamStep& step, const float* gradient, float* weights, float* first, float* second,
          float* largest, Index count);

}  // namespace redpoll::kernels::RP_ISA

// Normalisation and its gradient, each in two passes over memory: one for the statistics, and one to apply
// them.
#pragma once

#include "engine/kernels/context.h"

namespace redpoll::kernels {

/// See graph::Normalize.
struct NormShape {
  Index batches;
  Index rows;
  Index channels;
  Index groups;
  float epsilon;
  bool centres = true;
};

/// Whether a normalisation computes and writes its means and variances, or reads them.
enum class Statistics : uint8_t { kMeasure, kGiven };

class Normalizer {
 public:
  struct Operands {
    const float* x;
    const float* scale;
    float* means;
    float* variances;
  };

  Normalizer(const Loops& loops, const NormShape& shape);

  Scratch scratch() const;
  /// Given the statistics that an earlier call measured, it gives the same bits, if there are several rows.
  void normalize(const Operands& in, Statistics statistics, const float* shift, float* y,
                 const Epilogue& epilogue, const KernelContext& context) const;
  /// Only writes the statistics, of one batch of several rows.
  void measure(const Operands& in, const KernelContext& context) const;
  /// The gradient of x may overwrite `gradient`.
  void differentiate(const Operands& in, const float* gradient, const NormalizationGradients& out,
                     const KernelContext& context) const;

 private:
  class Batch;

  bool is_layer_norm() const { return shape_.rows == 1 && shape_.groups == 1; }
  Index batch_scratch() const;
  Index cost() const { return shape_.batches * shape_.rows * shape_.channels; }
  LayerNorm rows_of(const Operands& in, Range rows) const;

  const Loops* loops_;
  NormShape shape_;
  Index fold_ = 1;    // short rows that are read as one, to fill the vectors
  Index parts_ = 1;   // of a batch's rows; each part's statistics are computed separately
  PartialSums sums_;  // of the gradients of the scale and the shift
};

}  // namespace redpoll::kernels

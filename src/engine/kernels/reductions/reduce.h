// The kernels of reductions, scans, argmax and argsort.
#pragma once

#include "engine/kernels/matrix_nest.h"

namespace redpoll::kernels {

/// The output is dense, and has stride 0 on the reduced axes.
class Reduce {
 public:
  Reduce(const Loops& loops, Reduction kind, const Layout& input, const Layout& output);

  Scratch scratch() const { return sums_.scratch(); }
  void operator()(const void* input, void* output, const KernelContext& context) const;

 private:
  template <class T>
  void scalar_loop(const T* input, T* output) const;
  void by_vectors(const float* input, float* output, const Share& share) const;

  const Loops* loops_;
  Reduction kind_;
  bool integer_;
  Index output_count_;
  MatrixNest nest_;
  PartialSums sums_;
};

// These work along each row of a row-major matrix of floats or 64-bit integers.

template <class T>
void scan_rows(Reduction kind, bool reverse, const T* x, Index rows, Index columns, T* out);

template <class T>
void argmax_rows(const T* x, Index rows, Index columns, int64_t* out);

template <class T>
void argsort_rows(bool descending, const T* x, Index rows, Index columns, int64_t* out);

}  // namespace redpoll::kernels

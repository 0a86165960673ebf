// Matrix products in bfloat16 with sums in float32, for processors that do those faster than float32's. Two
// neighbours in the depth make a pair, which takes the place of one float. As in kernels/loops.h, all is
// plain data.
#pragma once

#include "engine/kernels/loops.h"

namespace redpoll::kernels {

/// A matrix of floats whose columns have stride 1, and where its pairs go. An odd one out pairs with zero.
struct Pairing {
  const float* from;
  Index rows;
  Index columns;
  Index stride;
  float* to;
  Index to_stride;
  bool centres = false;  // takes the mean row off first; only for `pair_rows`
};

/// C = A B, or C += A B. The columns of B and C have stride 1.
struct PairProduct {
  const float* a;
  Strided a_strides;
  const float* b;
  Index b_stride;
  float* c;
  Index c_stride;
  Index rows;
  Index pairs;  // the depth
  Index columns;
  bool adds;
};

struct PairLoops {
  void (*pair_columns)(const Pairing&);
  void (*pair_rows)(const Pairing&);
  void (*product)(const PairProduct&);
};

}  // namespace redpoll::kernels

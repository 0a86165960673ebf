// Choosing an instruction set at run time.
#pragma once

#include <vector>

#include "base/result.h"
#include "engine/kernels/frozen/loops.h"
#include "engine/kernels/products/pair_loops.h"

namespace redpoll::kernels {

/// Those that this processor runs, best first.
const std::vector<const Loops*>& available_loops();

/// The best, or those that the environment variable REDPOLL_ISA names.
Result<const Loops*> active_loops();

/// The loops for frozen weights that this processor runs beside those, best first. They give the same bits.
std::vector<const FrozenLoops*> frozen_loops_for(const Loops& loops);

/// Null unless this processor multiplies faster in bfloat16 than with those.
const PairLoops* pair_loops_for(const Loops& loops);

/// While one exists, this thread treats denormal floats as zero. Decaying optimiser state would otherwise
/// slow many processors down as training goes on.
class FlushDenormals {
 public:
  FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals();

 private:
  uint64_t saved_mode_;
};

}  // namespace redpoll::kernels

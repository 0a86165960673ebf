#include "engine/runtime/machine.h"

#include <algorithm>
#include <chrono>

#include "base/map_each.h"
#include "engine/kernels/dispatch.h"

namespace redpoll {

std::vector<std::string> available_instruction_sets() {
  return map_each(kernels::available_loops(),
                  [](const kernels::Loops* loops) { return std::string(loops->name); });
}

Result<std::string> active_instruction_set() { return std::string(RP_TRY(kernels::active_loops())->name); }

Result<double> measure_fma_peak() {
  using Clock = std::chrono::steady_clock;
  // Many short bursts, of which the best was not interrupted.
  constexpr kernels::Index kIterations = 100'000;
  constexpr std::chrono::milliseconds kDuration(50);
  const kernels::Loops* loops = RP_TRY(kernels::active_loops());
  const Clock::time_point end = Clock::now() + kDuration;
  double best = 0;
  for (Clock::time_point start = Clock::now(); start < end; start = Clock::now()) {
    const double flops = loops->spin_multiply_add(kIterations);
    best = std::max(best, flops / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

}  // namespace redpoll

#include "engine/runtime/machine.h"

#include <algorithm>
#include <chrono>

#include "base/map_each.h"
#include "engine/kernels/dispatch.h"

namespace redpoll {
namespace {

// Many short bursts, of which the best was not interrupted.
double best_rate(double (*spin)(kernels::Index iterations)) {
  using Clock = std::chrono::steady_clock;
  constexpr kernels::Index kIterations = 100'000;
  constexpr std::chrono::milliseconds kDuration(50);
  const Clock::time_point end = Clock::now() + kDuration;
  double best = 0;
  for (Clock::time_point start = Clock::now(); start < end; start = Clock::now()) {
    const double operations = spin(kIterations);
    best = std::max(best, operations / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

}  // namespace

std::vector<std::string> available_instruction_sets() {
  return map_each(kernels::available_loops(),
                  [](const kernels::Loops* loops) { return std::string(loops->name); });
}

Result<std::string> active_instruction_set() { return std::string(RP_TRY(kernels::active_loops())->name); }

Result<double> measure_fma_peak() { return best_rate(RP_TRY(kernels::active_loops())->spin_multiply_add); }

Result<double> measure_integer_peak() {
  return best_rate(kernels::frozen_loops_for(*RP_TRY(kernels::active_loops())).front()->spin_dot_products);
}

}  // namespace redpoll

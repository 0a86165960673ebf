// This processor's instruction sets, and its peak speed.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace redpoll {

/// Those that this build has and this processor runs, best first, out of "avx512", "avx2", "neon", "wasm"
/// and "portable".
std::vector<std::string> available_instruction_sets();

/// The one that new trainers use: the best, unless the environment variable REDPOLL_ISA names another. An
/// unknown or unavailable name is an error.
Result<std::string> active_instruction_set();

/// Floating-point operations per second of a loop of nothing but multiply-adds, on one core with the active
/// instruction set. Takes about 50 ms.
Result<double> measure_fma_peak();
/// The same for the 8-bit dot products of a step in mixed precision.
Result<double> measure_integer_peak();

}  // namespace redpoll

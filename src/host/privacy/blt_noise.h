// A round's noise under a BLT (see device/update/blt.h), in integers alone.
#pragma once

#include <span>

#include "base/bytes.h"
#include "device/update/masking.h"

namespace redpoll {

/// The secret that one round's noise leaves for the next: for each number of the sum, an int64 of each
/// buffer. Empty at the start of a block. Emptying it sooner costs accuracy, and no privacy.
using NoiseBuffers = Bytes;

/// Adds the noise of a round (from 1) to `sums`, wrapping around, and advances the buffers. `deviation` is in
/// the units of the sum. The same arguments give the same result on every machine. `blt` must have passed
/// `check_blt`. Buffers of the wrong size are an error, and then nothing has changed.
Status add_blt_noise(std::span<int64_t> sums, int64_t deviation, const Blt& blt, int64_t round,
                     const Key& fresh_seed, NoiseBuffers& buffers);

}  // namespace redpoll

// The chances that a private run's guarantee rests on.
#pragma once

#include <vector>

#include "simulator/setup.h"

namespace redpoll {

/// From the system's randomness, unless the job asks for seeded noise. The same on every rank.
Key secret_for(const Setup& setup, std::string_view purpose, int64_t version);

/// Each of so many devices by this chance, on its own.
std::vector<int64_t> poisson_sample(int64_t devices, double rate, const Key& seed);

}  // namespace redpoll

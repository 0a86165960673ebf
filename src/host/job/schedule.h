// The devices' learning rate from round to round. Each schedule is one of `torch.optim.lr_scheduler`'s.
#pragma once

#include <cstdint>

#include "base/result.h"
#include "device/data/batches.h"
#include "host/job/job.h"

namespace redpoll {

/// The learning rate of this round, which counts from 0.
double learning_rate_in(const LocalSettings& local, int64_t round, int64_t rounds);

/// `local`, with the learning rate of the round that starts from this version.
LocalTraining local_training_in(const Job& job, LocalTraining local, int64_t version);

/// Refuses a schedule that lacks a key, or whose floor is above its peak.
Status check_schedule(const Job& job);

}  // namespace redpoll

#include "host/job/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace redpoll {

double learning_rate_in(const LocalSettings& local, int64_t round, int64_t rounds) {
  const ScheduleSettings& schedule = local.schedule;
  const double peak = local.optimizer.rate();
  // It starts above zero, since a round at zero would cost every device its work for nothing.
  if (round < schedule.warmup_rounds)
    return peak * static_cast<double>(round + 1) / static_cast<double>(schedule.warmup_rounds + 1);
  if (schedule.kind == Schedule::kConstant) return peak;

  const int64_t since = round - schedule.warmup_rounds;
  if (schedule.kind == Schedule::kStep || schedule.kind == Schedule::kExponential) {
    const int64_t decays = schedule.kind == Schedule::kStep ? since / schedule.decay_rounds : since;
    return std::max(schedule.floor, peak * std::pow(schedule.decay_factor, static_cast<double>(decays)));
  }
  const double done = static_cast<double>(since) / static_cast<double>(rounds - schedule.warmup_rounds);
  const double share =
      schedule.kind == Schedule::kLinear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return schedule.floor + (peak - schedule.floor) * share;
}

LocalTraining local_training_in(const Job& job, LocalTraining local, int64_t version) {
  const int64_t rounds = job.federation.rounds;
  local.optimizer.learning_rate = learning_rate_in(job.local, std::min(version, rounds - 1), rounds);
  return local;
}

Status check_schedule(const Job& job) {
  const ScheduleSettings& schedule = job.local.schedule;
  for (const auto& [kind, needed] : {std::pair{Schedule::kStep, "local.decay_rounds"},
                                     std::pair{Schedule::kExponential, "local.decay_factor"}}) {
    if (schedule.kind == kind && !job.has(needed))
      return invalid(job.location_of("local.schedule"), " is ", quote(choice_name(kind)), ", which needs ",
                     needed);
  }
  if (schedule.kind != Schedule::kConstant && schedule.floor > job.local.optimizer.rate()) {
    return invalid(job.location_of("local.min_learning_rate"), " is ", schedule.floor,
                   ", which is above the learning rate of ", job.local.optimizer.rate());
  }
  return {};
}

}  // namespace redpoll

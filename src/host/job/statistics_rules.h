// The defaults of a statistics job, and what it cannot go with.
#pragma once

#include "host/job/job.h"

namespace redpoll {

/// Half the width of a 95% interval, in standard deviations.
constexpr double kIntervalReach = 1.959964;

/// Makes the round of a job that has just been read as large as its fleet may be, unless the job sizes it.
void ask_whole_fleet(Job& job);

/// One round, whose updates are added up as they are. It comes before the other defaults, and refuses keys of
/// training, too few devices, and columns without bounds.
Status settle_statistics(Job& job);

/// Whether only a job that trains can have this key.
bool is_training_key(const std::string& key);

/// Refuses a private statistics job whose noise would leave its shares meaningless.
Status check_devices_outweigh_noise(const Job& job, double noise_multiplier);

}  // namespace redpoll

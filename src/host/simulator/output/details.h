// What a report shows beside the summary and the metrics.
#pragma once

#include "host/simulator/output/history.h"
#include "host/simulator/setup.h"

namespace redpoll {

/// The content of details.json: the job, a sample of the split unless the job is private, and the updates by
/// staleness and by class of device.
Tree details_of(const Setup& setup, const History& history);

}  // namespace redpoll

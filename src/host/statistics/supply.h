// What a statistics job's result gives to a job that trains.
#pragma once

#include "engine/model/model.h"
#include "host/job/job.h"
#include "host/statistics/stored_result.h"

namespace redpoll {

/// Gives the model the columns, classes, fill values and scales that neither it nor the job has, and any
/// class weights. For a private job it adds what the statistics have spent to the model's stamp, unless that
/// has it already, and refuses statistics without noise.
Status supply_statistics(const Job& job, const KnownStatistics& known, Model& model);

}  // namespace redpoll

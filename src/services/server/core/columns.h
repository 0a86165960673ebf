// The columns of a job whose model names none, as when the server has no data of its own. The first device
// that reads a table with a header proposes them, the server keeps them, and all devices then read by name.
//
// Columns are a DataDescription that has only `features` and `labels`; it is empty until some are kept.
#pragma once

#include <string>
#include <string_view>

#include "engine/model/model.h"
#include "host/job/data_options.h"
#include "services/server/store/job_store.h"

namespace redpoll {

/// The limit on a proposal's JSON, and on that of the columns that are kept.
constexpr size_t kMaxColumnsBytes = 1 << 20;

/// What a device sends: the names and kinds of its columns, and nothing that it has found in their cells.
std::string proposal_of(const DataDescription& columns);

/// The columns in a proposal, with the categories that the job lists for them. Other keys are ignored.
Result<DataDescription> read_proposal(std::string_view json, const DataOptions& job);

/// Refuses features that are not as many values as the model takes.
Status check_columns_fit(const DataDescription& columns, const Model& model);

/// Reads columns as the server stores and sends them.
Result<DataDescription> read_columns(std::string_view json);

Result<DataDescription> kept_columns(const JobStore& store);

/// Keeps these, unless another request or replica has kept some first. Gives those that are kept.
Result<DataDescription> keep_first_columns(const Transaction& transaction, JobStore& store,
                                           const DataDescription& columns);

/// Writes the columns into the model's description of its data, unless they are empty.
void give_columns(Model& model, const DataDescription& columns);

}  // namespace redpoll

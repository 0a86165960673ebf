// Starting, extending and deleting a job: what depends on the server's other jobs.
#pragma once

#include "services/server/core/lanes.h"

namespace redpoll {

/// Refuses a masked job that its unmasker will not accept. An unmasker that is only unreachable is waited
/// for. It uses the network.
Status check_with_unmasker(unmasker::Link& link, const JobPackage& package);

/// Gives a private job a model whose stamp also holds this spend, and plans its noise for what is left.
Status count_earlier_spend(JobPackage& package, std::span<const Mechanism> mechanisms);

/// On the catalogue's thread, once the caller has seen that no unfinished job has the name. A private job
/// gets a model whose stamp also holds what earlier jobs have spent, deleted ones included, and is refused if
/// that leaves it no budget, or if a signature is not of the job as it then is. `make_token` is asked last,
/// for a job that needs an enrolment token and has none, and gives its hash. Null as from `Lanes::add`.
Result<Lanes::Listed> add_job(Lanes& lanes, JobPackage package,
                              const std::function<Result<std::string>()>& make_token);

/// What is to stay of a job when it is deleted.
DeletedJob remains_of(ServedJob& job);

/// For a job that is to be reopened, or is private and is to have more rounds. It refuses one whose name a
/// later job has taken, or whose spend a later job has counted. Call it within
/// `Lanes::visit_while_none_is_added`.
Status check_no_successor(const Lanes& lanes, const std::vector<DeletedJob>& deleted, const ServedJob& job);

}  // namespace redpoll

// Deleting a job that has ended.
#include "services/server/api/admin/admin_routes.h"
#include "services/server/core/succession.h"

namespace redpoll::admin {
namespace {

// The refusal, unless the job was deleted.
Result<std::optional<http::Response>> try_to_delete(Lanes& lanes, const std::string& id) {
  const Lanes::Listed listed = lanes.find(id);
  std::optional<Phase> unfinished;
  const auto consent = [&](ServedJob& job) -> Result<DeletedJob> {
    if (is_over(job.state().phase)) return remains_of(job);
    unfinished = job.state().phase;
    return invalid("it has not ended");
  };
  const Status status = listed ? lanes.erase(*listed, consent) : Error{ErrorKind::kNotFound, ""};
  if (status.ok()) return std::nullopt;
  if (unfinished) {
    return http::refusal(
        409, "job_running",
        text("cannot delete ", quote(listed->record.name), ", which is ", name_of(*unfinished),
             "; cancel it first, and download any version that you want to keep"));
  }
  if (status.error().kind != ErrorKind::kNotFound) return status.error();
  return http::refusal(404, "no_such_job", "the job has just been deleted");
}

}  // namespace

Answer delete_ended(const Call& call, ServedJob& job) {
  return Answer::elsewhere([&lanes = call.lanes, record = job.record()](http::Respond respond) {
    lanes.post([&lanes, record, respond = surely(std::move(respond))] {
      Result<std::optional<http::Response>> refusal = try_to_delete(lanes, record.id);
      if (!refusal.ok()) return respond(lanes.refusal_for(refusal.error()));
      if (*refusal) return respond(std::move(**refusal));
      const auto reclaim = [&lanes, record]() -> Answer {
        lanes.reclaim_space();
        return Answer::at_once(
            reply_with(Tree::Table{{"name", record.name}, {"id", record.id}, {"deleted", true}}));
      };
      lanes.main()->post({.run = [reclaim](Jobs&, Time) { return Answer::later(WorkQueue::kAdmin, reclaim); },
                          .respond = respond});
    });
  });
}

}  // namespace redpoll::admin

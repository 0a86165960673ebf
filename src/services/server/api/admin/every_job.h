// Answering a request that concerns every job, whichever lane it is on.
#pragma once

#include "services/server/api/route.h"

namespace redpoll::admin {

/// Each lane calls `look` for its jobs, on what is stored, and `reply` then gets the results, oldest job
/// first. A lane that is busy holds up only this request.
template <class Part>
Answer from_every_job(const Call& call, std::function<Part(ServedJob&, Jobs&, Time now)> look,
                      std::function<http::Response(std::vector<Part>)> reply) {
  struct Survey {
    std::mutex mutex;
    std::map<int64_t, Part> parts;  // by the job's key
    std::optional<http::Response> failure;
  };
  const auto ask_lanes = [&lanes = call.lanes, look, reply](const http::Respond& respond) {
    // The last lane to let go of it responds, also one that stops and drops the work.
    const std::shared_ptr<Survey> survey(new Survey, [respond, reply](Survey* done) {
      const std::unique_ptr<Survey> owned(done);
      try {
        std::vector<Part> parts;
        for (auto& entry : done->parts) parts.push_back(std::move(entry.second));
        respond(done->failure ? std::move(*done->failure) : reply(std::move(parts)));
      } catch (const std::bad_alloc&) {
        respond({.status = 503});
      }
    });
    const auto run = [survey, look](Jobs& jobs, Time now) {
      std::map<int64_t, Part> parts;
      for (const std::unique_ptr<ServedJob>& job : jobs.all())
        parts[job->record().key] = look(*job, jobs, now);
      const std::lock_guard lock(survey->mutex);
      survey->parts.merge(parts);
      return Answer::at_once({});
    };
    const auto note_failure = [survey](http::Response response) {
      const std::lock_guard lock(survey->mutex);
      if (response.status != 200) survey->failure = std::move(response);
    };
    for (const std::shared_ptr<JobLoop>& lane : lanes.all())
      lane->post({.run = run, .respond = note_failure, .on_stored_state = true});
  };
  return Answer::elsewhere([&lanes = call.lanes, ask_lanes](http::Respond respond) {
    lanes.when_up_to_date([ask_lanes, respond = std::move(respond)] { ask_lanes(respond); });
  });
}

}  // namespace redpoll::admin

// What FLARE's four routes share: finding the job, letting the caller in, and the shape of a reply.
#pragma once

#include "services/server/api/flare/bodies.h"
#include "services/server/api/flare/caller.h"
#include "services/server/api/route.h"

namespace redpoll::flare {

struct Visit {
  const Call& call;
  ServedJob& job;
  Caller caller;
  Envelope envelope;  // with what the query has where the body is silent
};

enum class Purpose : uint8_t {
  kJob,        // the job is given by name, and the caller need not be a device
  kSelection,  // by id, and the caller need not be a device
  kWork,       // by id, and the caller must be who it says
  kUpload,     // the same, before the body has been read
};

/// The visit, or the reply that turns it away. A large body is not looked at.
std::variant<Visit, Answer> visit_of(const Call& call, Purpose purpose);

/// An error of `answer` becomes a 400 if the request is to blame, and otherwise RETRY.
std::function<Answer(const Call&)> for_visit(Purpose purpose, Result<Answer> (*answer)(const Visit&));

http::Response reply(const char* status, Tree::Table fields, int code = 200);
http::Response retry_reply(std::string message);
/// It waits until the job's end is stored.
Answer job_over(const ServedJob& job);

}  // namespace redpoll::flare

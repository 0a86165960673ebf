// What FLARE's four routes share: finding the job, letting the caller in, and the shape of a reply.
#pragma once

#include "device/protocol/messages.h"
#include "services/server/api/flare/bodies.h"
#include "services/server/api/route.h"

namespace redpoll::flare {

/// Who a request says that it is from.
struct Caller {
  std::string device;
  protocol::DeviceInfo info;
  std::string bearer;  // a token, a credential or a JWT; may be empty

  bool is_android() const;
  bool is_ios() const;
};

/// A call whose job has been found, and whose caller has been let in.
struct FlareCall : Call {
  ServedJob& job;
  Caller caller;
  Envelope envelope;  // from the body, or else from the query
};

/// How a route names its job, and what it demands of the caller.
enum class Purpose : uint8_t {
  kJob,        // the job is given by name, and the caller need not be a device
  kSelection,  // by id, and the caller need not be a device
  kWork,       // by id, and the caller must be who it says
  kUpload,     // the same, before the body has been read
};

/// The call with its job and caller, or the reply that refuses it. A large body is not read here.
std::variant<FlareCall, Answer> authenticate(const Call& call, Purpose purpose);

/// Makes a route of `answer`. An error from it becomes a 400 if the request is to blame, and otherwise RETRY.
std::function<Answer(const Call&)> for_device(Purpose purpose, Result<Answer> (*answer)(const FlareCall&));

/// A JSON object that starts with FLARE's `status`, such as OK or RETRY.
http::Response reply(const char* status, Tree::Table fields, int code = 200);
http::Response retry_reply(std::string message);
/// NO_JOB, which is sent only once the job's end is stored.
Answer job_over(const ServedJob& job);

}  // namespace redpoll::flare

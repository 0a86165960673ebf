// What FLARE's four routes share: finding the job, letting the caller in, and the shape of a reply.
#pragma once

#include "device/protocol/messages.h"
#include "services/server/api/devices.h"
#include "services/server/api/flare/bodies.h"
#include "services/server/api/route.h"

namespace redpoll::flare {

/// Who a request says that it is from.
struct Caller {
  std::string device;
  protocol::DeviceInfo info;
  Applicant applicant;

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

/// The id or name of the job that `authenticate` will look for; empty if the request has none.
std::string job_named_in(const http::Request& request, Purpose purpose);

/// Makes a route of `answer`. An error from it becomes a 400 if the request is to blame, and otherwise RETRY.
std::function<Answer(const Call&)> for_device(Purpose purpose, Result<Answer> (*answer)(const FlareCall&));

/// A JSON object that starts with FLARE's `status`, such as OK or RETRY.
http::Response reply(const char* status, Tree::Table fields, int code = 200);
http::Response retry_reply(std::string message);
/// ERROR, or RETRY for a denial that passes.
Answer denied(const Denial& denial);
/// NO_JOB, which is sent only once the job's end is stored.
Answer job_over(const ServedJob& job);

// From results.cpp and selection.cpp, for routes.cpp.

http::Admission admit_result(const Call& anonymous);
Result<Answer> post_result(const FlareCall& call);

/// A device's `device_selection_id`. It rises whenever one of the device's tasks begins or ends. The
/// simulator skips a device whose id is that of its last cookie, so a device whose result was lost asks
/// again.
int64_t selection_id(ServedJob& job, const std::string& device);

/// Keeps the simulator that this device belongs to, if any, from being forgotten.
void keep_simulator_alive(ServedJob& job, std::string_view device, Time now);

Result<Answer> get_selection(const FlareCall& call);

}  // namespace redpoll::flare

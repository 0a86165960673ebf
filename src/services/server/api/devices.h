// Devices' authentication and enrolment: who a device is, whose it is, and whether it may take part in a job.
#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "services/http/message.h"
#include "services/server/core/served_job.h"

namespace redpoll {

/// Why a device is not let in. The functions that return one also count it in the job's funnel.
struct Denial {
  int status = 401;
  std::string reason;  // such as unauthorized, revoked or device_taken
  std::string message;
  std::chrono::nanoseconds wait{};  // if not 0, the same request may succeed after so long
};

http::Response refusal_for(const Denial& denial);

/// What a request shows of who it is from.
struct Applicant {
  std::string bearer;   // a token, a credential or a JWT; may be empty
  std::string address;  // the peer's
  Time now{};
  Time began = now;  // when the request's head came. Expiry goes by this, so an upload may outlast its token
};

Applicant applicant_of(const http::Request& request, Time now);

/// The device whose credential this is. A JWT in its place stands for the device whose id is its subject.
std::variant<std::string, Denial> identify(ServedJob& job, const Applicant& applicant);

/// Whether the bearer is the job's token or a good JWT, or the job is open.
std::optional<Denial> check_job_access(ServedJob& job, const Applicant& applicant);

/// For FLARE's protocol, where a device only says who it is: whether the bearer lets it use this id. The
/// job's token, or nothing for an open job, serves for any id that has not enrolled and is no user's. A JWT
/// makes the id its user's.
std::optional<Denial> check_claimed_id(ServedJob& job, const std::string& device, const Applicant& applicant);

/// Call it before such an id checks in. Its first task counts as an enrolment, within the same limits.
std::optional<Denial> admit_to_first_task(ServedJob& job, const std::string& device,
                                          const Applicant& applicant);

/// Stores the hash of the device's credential, which is made if the enrolment has none. An id that has
/// another credential is refused, unless a JWT of its user vouches for it.
std::variant<protocol::Membership, Denial> enrol(ServedJob& job, protocol::Enrolment enrolment,
                                                 const Applicant& applicant);

}  // namespace redpoll

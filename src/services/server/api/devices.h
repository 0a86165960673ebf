// Devices' authentication and enrolment: who a device is, and whether it may take part in a job.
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
  std::string reason;  // unauthorized, revoked or device_taken
  std::string message;
};

http::Response refusal_for(const Denial& denial);

/// The device whose credential or JWT this is.
std::variant<std::string, Denial> identify(ServedJob& job, std::string_view bearer, Time now);

/// Whether `bearer` is the job's token or a good JWT, or the job is open.
std::optional<Denial> check_job_access(ServedJob& job, std::string_view bearer, Time now);

/// For FLARE's protocol, where a device only says who it is: whether `bearer` lets it use this id. The
/// job's token, or nothing for an open job, serves for any id that has not enrolled.
std::optional<Denial> check_claimed_id(ServedJob& job, const std::string& device, std::string_view bearer,
                                       Time now);

/// Stores the hash of the device's credential, which is made if the enrolment has none. An id that has
/// another credential is refused, unless a JWT vouches for it.
std::variant<protocol::Membership, Denial> enrol(ServedJob& job, protocol::Enrolment enrolment,
                                                 std::string_view bearer, Time now);

/// Turns a device away from now on, and ends its open tasks; it need not be known yet.
Status revoke(const Transaction& transaction, ServedJob& job, const std::string& device, Time now);

}  // namespace redpoll

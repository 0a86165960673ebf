// The funnel from check-in to accepted update: the names under which each step, and each way to drop out, is
// counted.
#pragma once

#include <string>
#include <string_view>

#include "device/protocol/messages.h"

namespace redpoll::funnel {

// A request that is turned away before it is heard.
constexpr std::string_view kUnauthorized = "unauthorized";
constexpr std::string_view kRevoked = "revoked";
constexpr std::string_view kMalformed = "malformed";
constexpr std::string_view kOriginRefused = "origin_refused";
constexpr std::string_view kTokenExpired = "token_expired";
constexpr std::string_view kUnknownKey = "unknown_key";
constexpr std::string_view kEnrolmentRate = "enrolment_rate";
constexpr std::string_view kEnrolmentFull = "enrolment_full";
constexpr std::string_view kTooManyDevices = "too_many_devices";  // of one user

constexpr std::string_view kEnrolled = "enrolled";
constexpr std::string_view kForgotten = "forgotten";
constexpr std::string_view kKeyTrouble = "key_trouble";  // a reading of the provider's keys has failed

// Each check-in, and then one of the rest.
constexpr std::string_view kCheckIn = "check_in";
constexpr std::string_view kIneligible = "ineligible";
constexpr std::string_view kRoundFull = "round_full";
constexpr std::string_view kTookPart = "took_part";
constexpr std::string_view kTooSoon = "too_soon";
constexpr std::string_view kUsed = "used";
constexpr std::string_view kPaused = "paused";
constexpr std::string_view kJobOver = "job_over";
constexpr std::string_view kTaskAgain = "task_again";  // it already held one
constexpr std::string_view kEvaluationTask = "evaluation_task";
constexpr std::string_view kTask = "task";

// A training task's end is counted under the name of its `TaskState`, and a declined one also under this and
// the device's reason. An evaluation task's has `kEvaluation` in front.
constexpr std::string_view kDeclinedFor = "declined_";
constexpr std::string_view kEvaluation = "evaluation_";

// A part of an upload that must be sent again later.
constexpr std::string_view kNoRoom = "no_room";

// An upload that is discarded.
constexpr std::string_view kRepeated = "repeated";
constexpr std::string_view kLate = "late";
constexpr std::string_view kUnknownTask = "unknown_task";

// The coordinator's notices are counted under their own events.

/// The platform and the app's version with a space between, such as "android 2.1". Either may be "unknown".
std::string cohort_of(const protocol::DeviceInfo& info);

}  // namespace redpoll::funnel

// Taking an update that comes in parts; docs/protocol.md describes the three requests.
#pragma once

#include "services/server/api/route.h"
#include "services/server/core/waiting_parts.h"

namespace redpoll {

constexpr uint64_t kMaxPartBytes = 4 << 20;

/// A call from an authenticated device, whose parameters are the job, the task and the upload's id.
struct PartsCall : Call {
  ServedJob& job;
  std::string device;
  WaitingParts& parts;
};

/// Each answers with how many bytes are there, or with a receipt once the task has ended.
Result<Answer> ask_for_parts(const PartsCall& call);
Result<Answer> put_part(const PartsCall& call);
/// Brings the key, with which the parts become the task's update.
Result<Answer> finish_parts(const PartsCall& call);

}  // namespace redpoll

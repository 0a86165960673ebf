// The versions that a device is offered without a task: the published one, and a finished job's last.
#pragma once

#include "device/protocol/messages.h"
#include "services/server/core/served_job.h"

namespace redpoll {

Result<protocol::ModelOffer> offer_of_version(ServedJob& job, int64_t version);

/// Nothing unless the job has finished, and its last version can be sent.
std::optional<protocol::ModelOffer> final_offer(ServedJob& job);

/// `held_tag` is that of the model which the device has. While that is the right one, or nothing is
/// published, no model is read, and an ended job stays idle.
Result<protocol::Published> published_for(ServedJob& job, const std::string& device,
                                          std::string_view held_tag);

}  // namespace redpoll

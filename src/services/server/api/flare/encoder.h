// Each version's model as the `data` of a FLARE task: encoded once, off the loop's thread, and shared by
// all replies.
#pragma once

#include <atomic>
#include <memory>

#include "services/server/core/job_loop.h"

namespace redpoll {

/// Starts encoding each new version of a job with `[flare]`.
JobLoop::Observer flare_encoder();

namespace flare {

/// One version of a job's model, which is encoded when it is first needed.
class Payload {
 public:
  Payload(std::shared_ptr<ModelEncoder> encoder, int64_t version, std::shared_ptr<const Bytes> weights)
      : encoder_(std::move(encoder)), version_(version), weights_(std::move(weights)) {}

  bool is_ready() const { return ready_; }
  /// A JSON value. Until it is ready, only `WorkQueue::kEncoding` may ask, and then does the work.
  const Result<SharedBytes>& json();

 private:
  std::shared_ptr<ModelEncoder> encoder_;
  int64_t version_;
  std::shared_ptr<const Bytes> weights_;
  Result<SharedBytes> json_ = SharedBytes();
  std::atomic<bool> ready_ = false;
};

/// The version's payload, from the job's cache or new. Call it on the loop's thread.
Result<std::shared_ptr<Payload>> payload_of(ServedJob& job, int64_t version);

}  // namespace flare
}  // namespace redpoll

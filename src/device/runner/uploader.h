// How a result travels: whole if it is small, and otherwise in encrypted parts, whose size follows what the
// link and any proxy let through. docs/protocol.md has the requests.
#pragma once

#include "device/runner/clients/client.h"

namespace redpoll::sdk {

/// By default nginx refuses a body of more than 1 MiB.
constexpr int64_t kMaxRequestBody = 1'000'000;
constexpr int64_t kUsualPart = 250'000;
constexpr int64_t kSmallestPart = 4096;

/// What it has learnt of the link lasts from one result to the next.
class Uploader {
 public:
  /// What follows from a reply.
  enum class Next : uint8_t {
    kAsUsual,   // the reply's own verdict holds
    kGoOn,      // with another request, at once
    kAdvanced,  // the same, and the server has more than before
    kStalled,   // the same after a back-off
    kTooLarge,  // no request that could carry the result gets through
    kCutOff,    // it does not arrive whole, and is not worth more attempts
  };

  /// Whether parts could carry it, and are worth their requests.
  static bool can_split(const Outgoing& whole);
  /// A key and an id for its parts; empty if there is no entropy.
  static std::string new_secret(const Host& host);

  /// Without a secret, it is only sent whole. With an earlier run's, it goes on where that one stopped.
  void begin(const Outgoing& whole, std::string secret);
  const std::string& secret() const { return secret_; }

  /// What to send next. It holds until the next call.
  const Outgoing& request(const Outgoing& whole);
  /// `is_overdue` says that the task's deadline has passed by the device's clock. An outage moves deadlines,
  /// so that decides only where the server cannot be asked.
  Next take(const Response& response, const Verdict& verdict, bool is_overdue);

 private:
  enum class Stage : uint8_t { kWhole, kAsk, kParts };
  enum class Failure : uint8_t { kNone, kCut, kTooLarge };

  Next take_failure(Failure failure, bool is_overdue);
  Next take_progress(int64_t received);
  Next go_on_whole(bool is_overdue);
  void shrink_after(Failure failure);

  int64_t limit_ = kMaxRequestBody;
  int64_t part_size_ = kUsualPart;

  Stage stage_ = Stage::kWhole;
  std::string secret_;
  int64_t size_ = 0;
  int64_t received_ = 0;
  int64_t since_cut_ = 0;                   // bytes that have arrived
  int64_t in_flight_ = 0;                   // of the result's bytes, in the latest request
  Failure whole_failure_ = Failure::kNone;  // of the latest attempt to send it whole
  int64_t setbacks_ = 0;                    // cuts of the whole, and parts that the server has lost
  Outgoing request_;
};

}  // namespace redpoll::sdk

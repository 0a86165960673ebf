// A result on its way to the server, and giving it up.
#include "device/runner/machine.h"

namespace redpoll::sdk {

void Runner::Machine::begin_upload(std::string secret) {
  if (secret.empty() && Uploader::can_split(outbox_->outgoing)) secret = Uploader::new_secret(host_);
  uploader_.begin(outbox_->outgoing, std::move(secret));
}

// Whether the reply was only about how the result travels, and has been dealt with.
bool Runner::Machine::follow_upload(const Response& response, const Verdict& verdict) {
  using Next = Uploader::Next;
  const Next next = uploader_.take(response, verdict, deadline_ && clock().now() > *deadline_);
  if (next == Next::kGoOn && verdict.kind == Verdict::kUnavailable)
    log(Severity::kInfo, "the upload goes on in parts, after a failure: " + verdict.message);
  if (next == Next::kAdvanced) attempts_ = malformed_replies_ = joins_ = 0;
  if (next == Next::kStalled) schedule_retry({Verdict::kUnavailable, "the upload has not advanced"});
  if (next == Next::kTooLarge || next == Next::kCutOff) give_up_upload(next == Next::kTooLarge);
  return next != Next::kAsUsual;
}

// For a task that is to be declined after all, with a message that has nothing of the app's data.
void Runner::Machine::drop_result() {
  outbox_.reset();
  records_.tolerate(private_state_.settle(false));
  records_.tolerate(records_.remove(key_for_job(kOutbox, options_.job)));
  task_.has_touched_data = false;
  if (task_.name.empty()) task_.name = "train";
}

void Runner::Machine::give_up_upload(bool is_too_large) {
  const char* why = is_too_large ? "a proxy or the server refuses its size with HTTP 413"
                                 : "it does not arrive whole, though it was sent again";
  // An earlier release has stored it, without its task.
  if (task_.id.empty()) return close_task({Verdict::kRefused, why});
  const Error error{ErrorKind::kIo, text("the result is given up, as ", why)};
  if (is_too_large) {
    budget_.take_back(turn_);
    drop_result();
    return decline("too_large", error, false);
  }
  // Only the replies may have been lost. So the request that declines the task takes the result's place, and
  // its receipt says whether that was accepted.
  warn(error);
  if (task_.name.empty()) task_.name = "train";
  if (std::optional<Outgoing> declining = client_->decline(task_, {"cut_off", error.message}))
    outbox_->outgoing = std::move(*declining);
  begin_upload("");
}

}  // namespace redpoll::sdk

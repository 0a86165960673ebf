#include "services/server/api/uploads.h"

#include "device/protocol/json_messages.h"
#include "device/protocol/payloads.h"
#include "device/update/sparse_rows.h"
#include "device/update/upload.h"

namespace redpoll {
namespace {

// An update that arrives while its round is sealed queues behind that work, at most so many times.
constexpr int kMaxWaits = 16;

// A masked update leaves the loop for each wait on the unmasker, and then starts again with this state.
struct MaskedProgress {
  /// Absent until the unmasker has checked the seed, and then empty if that is valid.
  std::optional<std::string> objection;
  int64_t version = 0;  // the job's, when that check began
  int waits = 0;
};

Result<Answer> try_update(Jobs& jobs, ServedJob& job, const SentUpdate& sent, MaskedProgress progress,
                          Time now);

Answer try_again(std::string_view awaited = "unmasker") {
  return Error{ErrorKind::kIo, text("the round waits for its ", awaited, "; try again")};
}

Answer resume_on_loop(const std::string& job_id, const SentUpdate& sent,
                      const Result<MaskedProgress>& progress) {
  return Answer::back([=](Jobs& jobs, Time now) {
    ServedJob* job = jobs.find(job_id);
    if (job == nullptr) return try_again();
    if (!progress.ok()) {
      job->outages().unmasker_failed(progress.error());
      return try_again();
    }
    Result<Answer> answer = try_update(jobs, *job, sent, *progress, now);
    return answer.ok() ? std::move(*answer) : Answer(answer.error());
  });
}

Answer check_seed(Jobs& jobs, const ServedJob& job, const SentUpdate& sent, const MaskingTerms& terms,
                  ByteView seed, int waits) {
  const auto seed_check = jobs.unmasker()->enqueue_check(
      {.url = job.job().masking.unmasker, .terms = terms, .seed = unmasker::stored_seed(sent.task, seed)});
  const int64_t version = job.state().version;
  return Answer::later(WorkQueue::kUnmasker, [link = jobs.unmasker(), seed_check, sent, version, waits] {
    const unmasker::Link::Verdict verdict = link->wait_for_verdict(*seed_check);
    return resume_on_loop(
        seed_check->terms.job_id, sent,
        verdict.ok() ? Result<MaskedProgress>(MaskedProgress{*verdict, version, waits}) : verdict.error());
  });
}

// The server counts a user's turns, and the unmasker a device's. So a device that has changed its user can
// pass the unmasker's limits, which would then never release the sum.
void check_devices_turns(ServedJob& job, std::string_view pseudonym, MaskedProgress& progress) {
  if (!progress.objection || !progress.objection->empty() || !job.store().counts_users() ||
      job.state().is_sealed)
    return;
  if (job.store().has_seed_from(pseudonym)) {
    progress.objection = "this device is in the round's sum already";
  } else if (progress.version != job.state().version) {
    // It may have been in a sum that was released after the check.
    progress = {.waits = progress.waits + 1};
  }
}

Answer wait_for_seal(const ServedJob& job, const SentUpdate& sent, MaskedProgress progress) {
  const bool is_strategy = job.has_strategy_step() && !job.needs_masks();
  if (progress.waits == kMaxWaits || (is_strategy && !job.is_ready_for_strategy()))
    return try_again(is_strategy ? "strategy" : "unmasker");
  ++progress.waits;
  return Answer::later(is_strategy ? WorkQueue::kStrategy : WorkQueue::kUnmasker,
                       [id = job.record().id, sent, progress] { return resume_on_loop(id, sent, progress); });
}

Result<Answer> try_update(Jobs& jobs, ServedJob& job, const SentUpdate& sent, MaskedProgress progress,
                          Time now) {
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  if (job.is_stopped_by_damage()) return job.damage().error();
  // Before the lock, for which other replicas would wait.
  std::variant<SharedBytes, Answer> body = sent.fetch(job, now);
  if (auto* answer = std::get_if<Answer>(&body)) return std::move(*answer);
  const Transaction transaction = job.lock();
  if (job.job().federation.is_async() && job.waits_for_strategy()) return wait_for_seal(job, sent, progress);
  const UploadTerms terms = job.upload_terms(*assets);
  Update& update = job.scratch_update();
  Upload upload{.device = sent.device, .task = sent.task, .update = &update};
  SharedBytes& bytes = std::get<SharedBytes>(body);
  upload.fault = RP_TRY(
      protocol::decode_update(bytes.view, *assets->package.model, assets->package.layout, update, terms));
  // Closing the round needs the memory.
  consume(bytes, bytes.view.size());
  bytes = {};
  if (terms.takes_rows && !upload.fault) drop_unchanged_rows(update, assets->package.layout);
  const std::optional<TaskRow> task = terms.is_masked() ? job.store().task(sent.task) : std::nullopt;
  // What is too late for a synchronous round is surplus, and need not wait for a strategy to hear so.
  if (awaits_update(task, sent.device) && !upload.fault && !job.waits_for_strategy()) {
    if (job.outages().unmasker_trouble() || progress.waits == kMaxWaits) return try_again();
    if (terms.masking.is_vouched()) {
      const std::string pseudonym = pseudonym_of(terms.masking.job_id, sent.device);
      append_bytes(update.sealed_seed, pseudonym);
      check_devices_turns(job, pseudonym, progress);
    }
    if (!progress.objection)
      return check_seed(jobs, job, sent, terms.masking, update.sealed_seed, progress.waits);
    if (!progress.objection->empty()) {
      upload.fault = UpdateFault{FaultKind::kMisshapen, *progress.objection};
    } else if (job.state().is_sealed) {
      return wait_for_seal(job, sent, progress);
    }
  }
  return receipt(RP_TRY(job.handle(transaction, upload, now)));
}

}  // namespace

bool awaits_update(const std::optional<TaskRow>& task, std::string_view device) {
  return task && task->device == device && (task->state == TaskState::kOpen || is_refusal(task->state));
}

Answer receipt(const Reply& reply) {
  if (reply.verdict == Verdict::kUnknownTask)
    return Answer::at_once(http::refusal(404, "unknown_task", "this device holds no such task"));
  const std::string outcome(reply.task ? name_of(reply.task->state) : "superseded");
  if (!reply.detail.empty()) return http::refusal(422, outcome, reply.detail);
  return http::json_response(protocol::encode(
      protocol::Receipt{.outcome = outcome, .repeated = reply.verdict == Verdict::kEndedBefore}));
}

uint64_t most_update_bytes(const JobPackage& package) {
  const int64_t beyond_plain =
      upload_bytes(package.aggregation.terms, package.layout) - package.layout.bytes();
  return protocol::max_update_bytes(*package.model, package.layout) +
         static_cast<uint64_t>(std::max<int64_t>(0, beyond_plain));
}

Result<Answer> take_update(Jobs& jobs, ServedJob& job, const SentUpdate& sent, Time now) {
  const JobPackage& package = RP_TRY(job.assets())->package;
  const UploadTerms& terms = package.aggregation.terms;
  // A private job's traffic is shown, and so may not tell how many rows a device has changed.
  const bool hides_size = terms.is_private && terms.takes_rows;
  job.store().add_traffic(hides_size ? upload_bytes(terms, package.layout) : sent.bytes, 0);
  return try_update(jobs, job, sent, {}, now);
}

}  // namespace redpoll

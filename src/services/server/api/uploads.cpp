#include "services/server/api/uploads.h"

#include "device/protocol/json_messages.h"
#include "device/protocol/payloads.h"

namespace redpoll {
namespace {

// An update that comes while a round is being unmasked waits behind that, so many times.
constexpr int kMostWaits = 16;

// How far a masked update has got.
struct Passage {
  std::optional<std::string>
      objection;  // empty if its seed is sound; absent until the unmasker has seen that
  int waits = 0;
};

Result<Answer> take(Jobs& jobs, ServedJob& job, const SentUpdate& sent, Passage passage, Time now);

Answer try_again() {
  return Answer::at_once(http::refusal_for({ErrorKind::kIo, "the round waits for its unmasker; try again"}));
}

Answer come_back(const std::string& job_id, const SentUpdate& sent, const Result<Passage>& passage) {
  return Answer::back([=](Jobs& jobs, Time now) {
    ServedJob* job = jobs.find(job_id);
    if (job == nullptr) return try_again();
    if (!passage.ok()) {
      job->outages().unmasker_failed(passage.error());
      return try_again();
    }
    Result<Answer> answer = take(jobs, *job, sent, *passage, now);
    return answer.ok() ? std::move(*answer) : Answer::at_once(http::refusal_for(answer.error()));
  });
}

Answer have_checked(Jobs& jobs, const ServedJob& job, const SentUpdate& sent, const MaskingTerms& terms,
                    Bytes seed) {
  const auto question =
      jobs.unmasker()->enqueue_check({job.job().masking.unmasker, terms, {sent.task, std::move(seed)}});
  return Answer::later(WorkQueue::kUnmasker, [link = jobs.unmasker(), question, sent] {
    const unmasker::Link::Verdict verdict = link->wait_for_verdict(*question);
    return come_back(question->terms.job_id, sent,
                     verdict.ok() ? Result<Passage>(Passage{*verdict}) : verdict.error());
  });
}

Result<Answer> take(Jobs& jobs, ServedJob& job, const SentUpdate& sent, Passage passage, Time now) {
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  if (job.is_stopped_by_damage()) return job.damage().error();
  const Transaction transaction = job.lock();
  const UploadTerms terms = job.upload_terms(*assets);
  Update& update = job.scratch_update();
  Upload upload{sent.device, sent.task, &update};
  upload.fault = RP_TRY(
      protocol::decode_update(sent.body.view, *assets->package.model, assets->package.layout, update, terms));
  const std::optional<TaskRow> task = terms.is_masked() ? job.store().task(sent.task) : std::nullopt;
  const bool may_count =
      task && task->device == sent.device && (task->state == TaskState::kOpen || is_refusal(task->state));
  if (may_count && !upload.fault) {
    if (job.outages().unmasker_trouble() || passage.waits == kMostWaits) return try_again();
    if (!passage.objection) return have_checked(jobs, job, sent, terms.masking, update.sealed_seed);
    if (!passage.objection->empty()) {
      upload.fault = UpdateFault{FaultKind::kMisshapen, *passage.objection};
    } else if (job.state().is_sealed) {
      ++passage.waits;
      return Answer::later(WorkQueue::kUnmasker,
                           [id = job.record().id, sent, passage] { return come_back(id, sent, passage); });
    }
  }
  return receipt(RP_TRY(job.handle(transaction, upload, now)));
}

}  // namespace

Answer receipt(const Reply& reply) {
  if (reply.verdict == Verdict::kUnknownTask)
    return Answer::at_once(http::refusal(404, "unknown_task", "this device holds no such task"));
  const std::string outcome(reply.task ? name_of(reply.task->state) : "superseded");
  if (!reply.detail.empty()) return http::refusal(422, outcome, reply.detail);
  return http::json_response(
      protocol::encode(protocol::Receipt{outcome, reply.verdict == Verdict::kEndedBefore}));
}

Result<Answer> take_update(Jobs& jobs, ServedJob& job, const SentUpdate& sent, Time now) {
  job.store().add_traffic(std::ssize(sent.body.view), 0);
  return take(jobs, job, sent, {}, now);
}

}  // namespace redpoll

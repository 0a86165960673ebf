// FLARE's /result: from a device's report to an event for the coordinator, and back.
#include <algorithm>
#include <cmath>

#include "device/update/sparse_rows.h"
#include "services/server/api/flare/call.h"
#include "services/server/api/uploads.h"
#include "services/server/core/flare_model.h"
#include "services/server/core/funnel.h"

namespace redpoll::flare {
namespace {

// -1, which no task has, if it is no number.
int64_t task_number(const FlareCall& call) { return http::parse_integer(call.envelope.task_id).value_or(-1); }

// Stands for a result that is not read, since its task cannot take one. The coordinator says why.
Upload unread(const FlareCall& call) {
  return {.device = call.caller.device,
          .task = task_number(call),
          .fault = UpdateFault{FaultKind::kMisshapen, ""}};
}

// Android quits on anything but OK, so a result that is only late or repeated gets OK, with a message.
Answer receipt(const FlareCall& call, const Reply& outcome) {
  const auto answer = [&](const char* status, std::string_view reason, const std::string& message) {
    return reply(status, {{"task_id", call.envelope.task_id},
                          {"task_name", "train"},
                          {"reason", std::string(reason)},
                          {"message", message}});
  };
  if (outcome.verdict == Verdict::kUnknownTask) {
    if (is_over(call.job.state().phase)) return job_over(call.job);
    return Answer::at_once(answer("ERROR", funnel::kUnknownTask, "this device holds no such task"));
  }
  const TaskState state = outcome.task ? outcome.task->state : TaskState::kAccepted;
  if (!outcome.detail.empty())
    return answer("ERROR", name_of(state), text(name_of(state), ": ", outcome.detail));
  if (outcome.verdict == Verdict::kEndedBefore) {
    return answer("OK", state == TaskState::kAccepted ? funnel::kRepeated : funnel::kLate,
                  "discarded: the task had already ended");
  }
  return answer("OK", name_of(state),
                state == TaskState::kAccepted ? "the update counts" : "the task has ended without an update");
}

// A buffer's new value. If the old one is infinite, as in an attention mask, a difference cannot give it: our
// devices then send the new value itself, and a stock client sends NaN (inf - inf) if it has not changed.
float value_after(float before, double change) {
  if (!std::isinf(before)) return static_cast<float>(before + change);
  return std::isnan(change) ? before : static_cast<float>(change);
}

// We average buffers as values, but FLARE's devices send differences of everything.
Status add_old_buffers(ServedJob& job, int64_t version, const UpdateLayout& layout, const Report& report,
                       Update& update) {
  if (layout.values == 0 && layout.counters == 0) return {};
  const WeightsFile file = RP_TRY(job.weights_file(version));
  const NamedTensors weights = RP_TRY(weights_in(*file.bytes, layout, file.bytes));
  for (size_t i = 0; i < weights.size(); ++i) {
    const UpdatePart& part = layout.parts[i];
    if (part.kind == PartKind::kValue) {
      const Tensor old(weights[i].tensor.view(), DType::kFloat32);
      for (size_t j = 0; j < part.size; ++j)
        update.values[part.offset + j] =
            value_after(old.as<float>()[j], report.value_changes[part.offset + j]);
    } else if (part.kind == PartKind::kCounter) {
      const Tensor old(weights[i].tensor.view(), DType::kInt64);
      for (size_t j = 0; j < part.size; ++j) {
        int64_t& counter = update.counters[part.offset + j];
        if (__builtin_add_overflow(counter, old.as<int64_t>()[j], &counter)) counter = old.as<int64_t>()[j];
      }
    }
  }
  return {};
}

Result<Reply> decline(const FlareCall& call, const TaskRow& task, std::string_view reason,
                      const std::string& explanation) {
  const Time now = call.now;
  Reply outcome = RP_TRY(call.job.handle(call.job.lock(), Decline{task.device, task.id}, now));
  if (outcome.verdict == Verdict::kEnded)
    call.job.activity().complain(text(funnel::kDeclinedFor, reason), task.cohort,
                                 {now, task.device, explanation});
  return outcome;
}

Result<Reply> take_result(const FlareCall& call) {
  ServedJob& job = call.job;
  const Time now = call.now;
  const std::optional<TaskRow> task = job.store().task(task_number(call));
  if (!task || task->kind != TaskKind::kTrain || !awaits_update(task, call.caller.device))
    return job.handle(job.lock(), unread(call), now);

  const JobPackage& package = RP_TRY(job.assets())->package;
  Update& update = job.scratch_update();
  update.is_clipped = false;
  update.score.reset();
  Report report = RP_TRY(
      read_result(call.request.body.view, *package.model, package.layout, sends_weights(job.job()), update));
  if (report.failure) return decline(call, *task, report.reason, *report.failure);
  // The stock iOS app trains for no epochs, and reports that as a result.
  if (!report.fault && std::ranges::all_of(update.differences, [](float change) { return change == 0; }))
    return decline(call, *task, "no_change", "its result is all zeros");
  if (!report.fault) {
    const Status added = add_old_buffers(job, task->version, package.layout, report, update);
    // The version of a task that was refused long ago may be gone.
    if (!added.ok() && task->state != TaskState::kOpen) return Reply{Verdict::kEndedBefore, task};
    RP_TRY(added);
  }
  if (!report.fault && package.aggregation.terms.takes_rows) drop_unchanged_rows(update, package.layout);
  const Transaction transaction = job.lock();
  // Stock clients state no number of examples. Weighted as one, they would hardly count beside devices that
  // do.
  if (!report.states_examples)
    update.examples = std::max<int64_t>(1, std::llround(job.state().sizes.typical_examples));
  return job.handle(transaction,
                    Upload{.device = task->device,
                           .task = task->id,
                           .update = &update,
                           .fault = std::move(report.fault),
                           .states_examples = report.states_examples},
                    now);
}

}  // namespace

// Only a device that has had a task may send a large body.
http::Admission admit_result(const Call& anonymous) {
  std::variant<FlareCall, Answer> found = authenticate(anonymous, Purpose::kUpload);
  if (auto* refusal = std::get_if<Answer>(&found)) return {.refusal = std::move(refusal->response)};
  const FlareCall& call = std::get<FlareCall>(found);
  if (!call.job.store().has_had_task(call.caller.device)) {
    const Result<Reply> outcome = call.job.handle(call.job.lock(), unread(call), call.now);
    return {.refusal =
                outcome.ok() ? receipt(call, *outcome).response : retry_reply(outcome.error().message)};
  }
  const Result<std::shared_ptr<const JobAssets>> assets = call.job.assets();
  if (!assets.ok()) return {.refusal = retry_reply(assets.error().message)};
  return {.max_bytes = max_result_bytes(*(*assets)->package.model)};
}

Result<Answer> post_result(const FlareCall& call) {
  if (call.envelope.task_id.empty()) return invalid("missing task_id");
  call.job.store().add_traffic(std::ssize(call.request.body.view), 0);
  return receipt(call, RP_TRY(take_result(call)));
}

}  // namespace redpoll::flare

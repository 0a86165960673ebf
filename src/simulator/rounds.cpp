#include "simulator/rounds.h"

#include <algorithm>

#include "federation/schedule.h"

namespace redpoll {
namespace {

// Other devices take the places of those that fail, but a round does not go through a whole large fleet.
constexpr int64_t kRefusalsPerPlace = 2;
constexpr int64_t kDeclinesPerPlace = 1000;
constexpr int64_t kLeastPlaces = 50;

// A task takes no time here, so rules about time would only stall the job.
FederationSettings without_clock(FederationSettings settings) {
  settings.min_gap = settings.give_up_after = {};
  return settings;
}

}  // namespace

RoundDriver::RoundDriver(const Setup& setup, Workers& workers)
    : job_(setup.job),
      local_(setup.local),
      transform_(setup.transform),
      fleet_(setup.fleet),
      workers_(workers),
      coordinator_(without_clock(job_.federation), {}, setup.layout),
      store_(weights_of(*setup.model, setup.layout), setup.layout, without_clock(job_.federation)) {}

Result<RoundOutcome> RoundDriver::run_round() {
  const auto version = static_cast<uint64_t>(store_.state().version);
  LazyShuffle arrivals(fleet_.size,
                       RandomKey(static_cast<uint64_t>(job_.seed)).with("arrivals").with(version));
  const int64_t wanted = job_.federation.updates_per_round;
  const int64_t places = std::max(wanted, kLeastPlaces);

  RoundOutcome outcome{.learning_rate =
                           learning_rate_in(job_.local, store_.state().version, job_.federation.rounds)};
  while (outcome.updates < wanted && outcome.refused < kRefusalsPerPlace * places &&
         outcome.declined < kDeclinesPerPlace * places) {
    RP_TRY(check_in(arrivals));
    if (waiting_.empty()) break;
    // Only as many run as the round still needs. So none can take another's place by finishing first, and
    // the outcome does not depend on the threads.
    const int64_t running = std::min(std::ssize(waiting_), wanted - outcome.updates);
    const std::span<Assignment> wave = std::span(waiting_).first(static_cast<size_t>(running));
    RP_TRY(run_together(wave));
    for (const Assignment& assignment : wave) count(assignment, outcome);
    waiting_.erase(waiting_.begin(), waiting_.begin() + running);
  }
  if (outcome.updates < wanted) now_ += job_.federation.deadline;
  outcome.advanced = RP_TRY(send(Tick{})).verdict == Verdict::kAdvanced;
  std::erase_if(waiting_, [&](const Assignment& assignment) {
    const std::optional<TaskRow> row = store_.task(assignment.task.id);
    return !row || row->state != TaskState::kOpen;
  });
  return outcome;
}

Result<Reply> RoundDriver::send(const Event& event) {
  const std::lock_guard lock(mutex_);
  return coordinator_.handle(store_, event, now_);
}

// Devices arrive in their order for as long as there are places.
Status RoundDriver::check_in(LazyShuffle& arrivals) {
  while (arrivals.remaining() > 0 && coordinator_.free_places(store_.state()) > 0) {
    const int64_t device = arrivals.next();
    const int64_t new_id = store_.state().next_task_id();
    Reply reply = RP_TRY(send(CheckIn{fleet_.id_of(device)}));
    if (reply.task && reply.task->id == new_id)
      waiting_.push_back({device, std::move(*reply.task), store_.weights()});
  }
  return {};
}

Status RoundDriver::run_together(std::span<Assignment> assignments) {
  std::vector<Assignment*> order;
  for (Assignment& assignment : assignments) {
    assignment.data = fleet_.data_of(assignment.device);
    order.push_back(&assignment);
  }
  // Longest first, so that the threads finish together.
  std::ranges::stable_sort(order, std::greater{}, [](const Assignment* next) { return next->data->size(); });
  return workers_.for_each(order.size(),
                           [&](Worker& worker, size_t item) { return run_one(worker, *order[item]); });
}

Status RoundDriver::run_one(Worker& worker, Assignment& assignment) {
  const TaskRow& row = assignment.task;
  Event answer = Decline{row.device, row.id};
  if (batch_count(assignment.data->size(), local_.batching) > 0) {
    const Task task{static_cast<uint64_t>(job_.seed),
                    row.device,
                    row.version,
                    assignment.weights,
                    local_training_in(job_, local_, row.version),
                    transform_};
    RP_TRY(worker.runner.run(task, *assignment.data, {.cancelled = workers_.cancelled()}, worker.update)
               .within("round ", row.version + 1, ", device ", quote(row.device)));
    assignment.loss = worker.update.loss;
    if (worker.update.examples > 0) answer = Upload{row.device, row.id, &worker.update};
  }
  assignment.reply = RP_TRY(send(answer));
  return {};
}

void RoundDriver::count(const Assignment& assignment, RoundOutcome& outcome) const {
  RP_CHECK(assignment.reply.verdict == Verdict::kEnded);
  const TaskState state = assignment.reply.task->state;
  const int64_t examples = assignment.data->size();
  if (state == TaskState::kAccepted) {
    ++outcome.updates;
    outcome.examples += examples;
    outcome.loss_sum += assignment.loss * static_cast<double>(examples);
    if (job_.federation.weighting == "examples" && examples > job_.federation.weight_cap) ++outcome.capped;
  } else if (state == TaskState::kDeclined) {
    ++outcome.declined;
  } else if (outcome.refused++ == 0) {
    outcome.first_refusal = text("on ", quote(assignment.task.device), ", ", assignment.reply.detail);
  }
}

}  // namespace redpoll

// Changing a served job's keys, reopening it and rolling it back. steering_rules.h has what is refused.
#include <algorithm>

#include "device/formats/safetensors.h"
#include "host/job/job_changes.h"
#include "host/job/schedule.h"
#include "services/server/core/served_job.h"

namespace redpoll {
namespace {

bool differs_in_arithmetic(const Job& before, const Job& after) {
  return std::ranges::any_of(changes_between(before, after),
                             [&](const KeyChange& change) { return shapes_round(before, change.key); });
}

// As much of `wanted` as can take effect in the middle of a round.
Job part_for_now(const Job& job, const Job& wanted) {
  Result<Job> part =
      with_settings_of(job, wanted, [&](const std::string& key) { return !shapes_round(job, key); });
  if (!part.ok() || differs_in_arithmetic(job, *part)) return job;
  return std::move(*part);
}

bool may_lengthen_updates(const Job& before, const Job& after) {
  return std::ranges::any_of(changes_between(before, after), [](const KeyChange& change) {
    return change.key == "local.learning_rate" ? change.to.number() > change.from.number()
                                               : change.key.starts_with("local.");
  });
}

// The terms of the tasks that are open, the last of which were given out under `job`.
std::vector<Steering::EarlierTerms> terms_in_use(std::vector<Steering::EarlierTerms> all, const Job& job,
                                                 const JobStore& store) {
  all.push_back({store.state().next_task_id(), job});
  const std::vector<TaskRow> open = store.open_tasks(Time::max());
  std::vector<Steering::EarlierTerms> used;
  for (int64_t first = 0; Steering::EarlierTerms & terms : all) {
    const int64_t end = terms.end_task;
    if (std::ranges::any_of(open, [&](const TaskRow& row) { return row.id >= first && row.id < end; }))
      used.push_back(std::move(terms));
    first = end;
  }
  return used;
}

// The server's state for another optimiser: its vectors start afresh, and the rest stays.
Result<ServerState> with_fresh_vectors(const ServerState& state, const Algorithm& before,
                                       const Algorithm& after, const UpdateLayout& layout) {
  const NamedTensors kept = RP_TRY(kept_in(state, before, layout));
  ServerState fresh;
  if (kept.empty()) return fresh;
  for (const Algorithm::ServerVector& vector : after.server_state) {
    const std::vector<float> numbers(layout.differences, vector.initial);
    append_bytes(fresh, std::as_bytes(std::span(numbers)));
  }
  append_bytes(fresh, write_safetensors(kept));
  return fresh;
}

}  // namespace

LocalTraining ServedJob::local_training(const JobAssets& assets, const TaskRow* task) const {
  const Job& terms = task != nullptr ? registration_.job_of_task(task->id) : job();
  const Batching& fitted = assets.package.local.batching;
  LocalTraining local = terms.local;
  local.batching.smallest = fitted.smallest;
  if (fixed_batch_size(*assets.package.model)) {
    local.batching.batch_size = fitted.batch_size;
    local.batching.drop_last = true;
  }
  return task != nullptr ? local_training_in(terms, local, steering().rounds_at(task->version)) : local;
}

void ServedJob::make_coordinator() {
  FederationSettings federation = job().federation;
  federation.rounds = planned_rounds();
  Aggregation aggregation;
  if (assets_) {
    aggregation = assets_->package.aggregation;
    adopt_settings(aggregation, job());
  }
  aggregation.privacy = privacy();
  aggregation.rollbacks = std::ssize(steering().rollbacks);
  aggregation.rolled_back_at = steering().rolled_back_at();
  coordinator_ = {std::move(federation), job().evaluation, assets_ ? assets_->package.layout : UpdateLayout(),
                  std::move(aggregation)};
}

void ServedJob::replan() {
  const bool is_steered =
      std::exchange(planned_revision_, registration_.revision()) != registration_.revision();
  if (is_steered) {
    versions_.clear_cache();
    strategy_ = {.hook = std::move(strategy_.hook)};
  }
  if (spend_.replan() || is_steered) make_coordinator();
}

Status ServedJob::change(const Transaction& transaction, const Job& wanted, bool reopens, Time now) {
  RP_TRY(assets());
  Steering next = steering();
  const Tree settings = settings_of(wanted);
  for (const auto& [key, value] : settings_of(registration_.latest())) {
    const Tree* after = settings.find(key);  // null if the key loses its effect
    if (after == nullptr || to_json(*after) != to_json(value)) next.note_former_value(key, value);
  }
  const JobState before = state();
  const bool is_busy = !is_over(before.phase) && before.round.updates + before.tasks[TaskState::kOpen] > 0;
  const bool waits = is_busy && (before.is_sealed ? !changes_between(job(), wanted).empty()
                                                  : differs_in_arithmetic(job(), wanted));
  next.pending = waits ? std::optional(wanted) : std::nullopt;
  const Job present = waits ? (before.is_sealed ? job() : part_for_now(job(), wanted)) : wanted;
  RP_TRY(adopt(transaction, present, std::move(next), reopens, now));
  if (!is_over(state().phase) && planned_rounds() <= closed_rounds())
    RP_TRY(handle(transaction, Control::kFinish, now));
  return {};
}

// A round in which every task fails would never end, and the change may be what mends that.
Status ServedJob::adopt_pending(const Transaction& transaction, const Changes& made, Time now) {
  if (!steering().pending || made.state.phase == Phase::kCancelled) return {};
  const bool has_ended_task = std::ranges::any_of(made.tasks, [](const TaskRow& row) {
    return row.kind == TaskKind::kTrain && row.state != TaskState::kOpen;
  });
  const bool is_empty = made.state.round.updates == 0 && (made.closing || has_ended_task);
  if (!is_empty && !is_over(made.state.phase)) return {};
  Steering next = steering();
  const Job wanted = *std::exchange(next.pending, std::nullopt);
  // What led here is stored already, so neither may stand without the other.
  const Status status = adopt(transaction, wanted, std::move(next), false, now);
  store_.fail_unless(status);
  return status;
}

Status ServedJob::adopt(const Transaction& transaction, const Job& wanted, Steering next, bool reopens,
                        Time now) {
  const Job before = job();
  const std::optional<int64_t> scored = coordinator_.scored_version(state());
  RP_TRY(adapt_server_state(transaction, before, wanted));
  next.earlier = terms_in_use(std::move(next.earlier), before, store_);
  registration_.steer(transaction, wanted, std::move(next));
  replan();
  if (reopens) withdraw_open_round(transaction);
  Changes changes = reopens ? coordinator_.reopen(store_, now) : Changes{.state = state()};
  // What the bounds have learnt would refuse the longer updates, so they start as in a first round.
  if (may_lengthen_updates(before, wanted)) changes.state.sizes = {};
  if (const std::optional<int64_t> due = coordinator_.scored_version(changes.state); due && due != scored) {
    // An earlier version may be gone, and devices that have scored one are not to do so twice.
    const bool is_fresh = *due == state().version && !store_.round(due).value_or(RoundRecord()).on_devices;
    changes.state.scoring_taken = is_fresh ? 0 : kBillion;
  }
  if (before.evaluation.best_metric != wanted.evaluation.best_metric)
    store_.choose_best_again(transaction, wanted);
  return store_.apply(transaction, changes);
}

Status ServedJob::adapt_server_state(const Transaction& transaction, const Job& before, const Job& after) {
  const Algorithm was = algorithm_of(before);
  const Algorithm is = algorithm_of(after);
  const bool stays = before.federation.server.rule == after.federation.server.rule &&
                     was.server_state.size() == is.server_state.size();
  if (stays || store_.has_lost_server_state(!was.server_state.empty())) return {};
  const std::shared_ptr<const JobAssets> loaded = RP_TRY(assets());
  const ServerState stored = store_.server_state();
  if (const std::optional<Error>& failure = database_.failure()) return *failure;
  store_.put_server_state(transaction, RP_TRY(with_fresh_vectors(stored, was, is, loaded->package.layout)));
  return {};
}

// The open round's updates are in no sum any more, so their devices may take part in it again.
void ServedJob::withdraw_open_round(const Transaction& transaction) {
  store_.withdraw_from_round(transaction, closed_rounds() + 1,
                             privacy() ? std::optional(privacy()->limits.separation) : std::nullopt);
}

Status ServedJob::roll_back(const Transaction& transaction, int64_t version, Time now) {
  RP_TRY(check_can_go_on());
  const std::shared_ptr<const JobAssets> loaded = RP_TRY(assets());
  const auto weights_at = [&](int64_t wanted) -> Result<NamedTensors> {
    const WeightsFile file = RP_TRY(weights_file(wanted));
    return weights_in(*file.bytes, loaded->package.layout);
  };
  NamedTensors weights = RP_TRY(weights_at(version));
  const bool starts_afresh = loaded->package.aggregation.algorithm.start_afresh != nullptr;
  const NamedTensors latest = starts_afresh ? RP_TRY(weights_at(state().version)) : NamedTensors();
  store_.weights();  // up to date, since the changed rows are found by comparing with them
  const bool had_updates = state().round.updates > 0;
  const Changes changes = coordinator_.roll_back(store_, std::move(weights), latest, now);
  RP_TRY(store_.apply(transaction, changes));
  Steering next = steering();
  next.rollbacks.push_back({changes.state.version, version});
  next.earlier.clear();
  registration_.steer(transaction, job(), std::move(next));
  replan();
  if (had_updates) withdraw_open_round(transaction);
  if (is_over(state().phase)) store_.use_layout(&loaded->package.layout, &loaded->package.aggregation);
  activity_.count(Control::kStart, {.changes = {.tasks = changes.tasks}}, now);
  return adopt_pending(transaction, changes, now);
}

}  // namespace redpoll

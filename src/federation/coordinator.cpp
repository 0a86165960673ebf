#include "federation/coordinator.h"

#include <algorithm>

namespace redpoll {
namespace {

Reply end_task(TaskRow row, TaskState state, Changes& changes) {
  --changes.state.tasks[TaskState::kOpen];
  ++changes.state.tasks[state];
  row.state = state;
  changes.tasks.push_back(row);
  return {Verdict::kEnded, std::move(row)};
}

// The device's open task; or else the reply to a message that names this one.
std::variant<TaskRow, Reply> claim(const Store& store, const std::string& device, int64_t id) {
  std::optional<TaskRow> row = store.task(id);
  if (!row) {
    const bool forgotten = id >= 0 && id < store.state().tasks.total();
    return Reply{forgotten ? Verdict::kEndedBefore : Verdict::kUnknownTask};
  }
  if (row->device != device) return Reply{Verdict::kUnknownTask};
  if (row->state != TaskState::kOpen) return Reply{Verdict::kEndedBefore, std::move(row)};
  return std::move(*row);
}

TaskState refusal_for(FaultKind kind) {
  if (kind == FaultKind::kMisshapen) return TaskState::kMisshapen;
  return kind == FaultKind::kNotFinite ? TaskState::kNotFinite : TaskState::kOutOfRange;
}

}  // namespace

Decision Coordinator::decide(const Store& store, const Event& event, Time now) const {
  Decision decision{.changes = {.state = store.state()}};
  decision.reply =
      std::visit([&](const auto& typed) { return on(store, typed, now, decision.changes); }, event);
  return decision;
}

Result<Reply> Coordinator::handle(Store& store, const Event& event, Time now) const {
  Decision decision = decide(store, event, now);
  RP_TRY(store.apply(decision.changes));
  return std::move(decision.reply);
}

Reply Coordinator::on(const Store& store, const CheckIn& event, Time now, Changes& changes) const {
  JobState& state = changes.state;
  if (state.version >= settings_.rounds) return {Verdict::kFinished};
  if (std::optional<TaskRow> latest = store.latest_task_of(event.device)) {
    if (latest->state == TaskState::kOpen) return {Verdict::kTask, std::move(latest)};
    // A device that only ran out of time may try again; any other would just repeat itself.
    if (latest->version == state.version && latest->state != TaskState::kExpired) return {Verdict::kTookPart};
  }
  if (!has_place(state)) return {Verdict::kRoundFull};

  changes.tasks.push_back({state.tasks.total(), event.device, state.version, now + settings_.deadline});
  ++state.tasks[TaskState::kOpen];
  return {Verdict::kTask, changes.tasks.back()};
}

Reply Coordinator::on(const Store& store, const Upload& event, Time now, Changes& changes) const {
  const std::variant<TaskRow, Reply> claimed = claim(store, event.device, event.task);
  if (const Reply* reply = std::get_if<Reply>(&claimed)) return *reply;
  const auto& row = std::get<TaskRow>(claimed);
  if (changes.state.summed >= settings_.updates_per_round) return end_task(row, TaskState::kSurplus, changes);
  if (std::optional<UpdateFault> fault = find_fault(*event.update, layout_)) {
    Reply reply = end_task(row, refusal_for(fault->kind), changes);
    reply.detail = std::move(fault->detail);
    return reply;
  }
  changes.addition = {event.update, weight_of(*event.update)};
  ++changes.state.summed;
  changes.state.last_update = now;
  return end_task(row, TaskState::kAccepted, changes);
}

Reply Coordinator::on(const Store& store, const Decline& event, Time /*now*/, Changes& changes) const {
  const std::variant<TaskRow, Reply> claimed = claim(store, event.device, event.task);
  if (const Reply* reply = std::get_if<Reply>(&claimed)) return *reply;
  return end_task(std::get<TaskRow>(claimed), TaskState::kDeclined, changes);
}

Reply Coordinator::on(const Store& store, const Tick& /*event*/, Time now, Changes& changes) const {
  for (TaskRow& row : store.open_tasks(now)) end_task(std::move(row), TaskState::kExpired, changes);
  JobState& state = changes.state;
  if (!can_close(state, now)) return {Verdict::kWaiting};

  // In a synchronous job, work on the old version is of no more use.
  for (TaskRow& row : store.open_tasks(Time::max())) {
    if (row.deadline > now) end_task(std::move(row), TaskState::kSurplus, changes);
  }
  changes.next_weights = std::make_shared<const NamedTensors>(
      apply_sum(*store.weights(), store.sum(), layout_, settings_.server_learning_rate));
  state = {.version = state.version + 1, .tasks = state.tasks};
  return {Verdict::kAdvanced};
}

// Concurrency above the round's size is over-selection; below it, a place is used again until the round is
// full.
bool Coordinator::has_place(const JobState& state) const {
  const int64_t open = state.tasks[TaskState::kOpen];
  return state.summed < settings_.updates_per_round && open < settings_.concurrency &&
         open + state.summed < std::max(settings_.concurrency, settings_.updates_per_round);
}

// A round that cannot fill closes with what it has, once nobody is working on it and a whole deadline has
// passed without a new update.
bool Coordinator::can_close(const JobState& state, Time now) const {
  if (state.summed >= settings_.updates_per_round) return true;
  return state.summed > 0 && state.tasks[TaskState::kOpen] == 0 &&
         now >= state.last_update + settings_.deadline;
}

int64_t Coordinator::weight_of(const Update& update) const {
  if (settings_.weighting == "equal") return kMaxWeight;
  return integer_weight(static_cast<double>(update.examples) / static_cast<double>(settings_.weight_cap));
}

}  // namespace redpoll

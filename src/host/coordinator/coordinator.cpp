#include "host/coordinator/coordinator.h"

#include <algorithm>
#include <cmath>

#include "device/update/sparse_rows.h"
#include "host/coordinator/private_scores.h"

namespace redpoll {
namespace {

constexpr int64_t kEveryVersion = std::numeric_limits<int64_t>::max();
// After so many expired tasks in a row, a device goes to the back of the queue.
constexpr int64_t kExpiriesToYield = 2;
// Long enough for a waiting device to ask again, and to take the slot of one whose update was refused.
constexpr Duration kWaitForSubstitute = std::chrono::seconds(2);

TaskCounts& counts_of(JobState& state, TaskKind kind) {
  return kind == TaskKind::kTrain ? state.tasks : state.evaluations;
}

// The device's open task; or else the reply to a message that names this one.
std::variant<TaskRow, Reply> claim(const Store& store, const std::string& device, int64_t id,
                                   std::optional<TaskKind> kind) {
  std::optional<TaskRow> row = store.task(id);
  if (!row) {
    // Only the device's latest task is kept, so an earlier id may have been its own.
    const std::optional<TaskRow> latest = store.latest_task_of(device, kind.value_or(TaskKind::kTrain));
    return Reply{latest && id >= 0 && id < latest->id ? Verdict::kEndedBefore : Verdict::kUnknownTask};
  }
  if (row->device != device || row->kind != kind.value_or(row->kind)) return Reply{Verdict::kUnknownTask};
  if (row->state != TaskState::kOpen) return Reply{Verdict::kEndedBefore, std::move(row)};
  return std::move(*row);
}

TaskState refusal_for(FaultKind kind) {
  if (kind == FaultKind::kMisshapen) return TaskState::kMisshapen;
  if (kind == FaultKind::kOutlier) return TaskState::kOutlier;
  return kind == FaultKind::kNotFinite ? TaskState::kNotFinite : TaskState::kOutOfRange;
}

// Whether a device whose task ended so may have another on the same version. Any other would only repeat
// itself.
bool may_try_again(TaskState state) {
  return state == TaskState::kExpired || state == TaskState::kReturned || is_refusal(state);
}

// The factor on the weight of an update that is `staleness` versions old.
double discount(StalenessWeighting weighting, int64_t staleness) {
  const double root = std::sqrt(static_cast<double>(1 + staleness));
  if (weighting == StalenessWeighting::kSqrt) return 1 / root;
  return weighting == StalenessWeighting::kFlare ? 1 / (1 + root) : 1;
}

}  // namespace

Coordinator::Coordinator(FederationSettings settings, EvaluationSettings evaluation, UpdateLayout layout,
                         std::optional<Aggregation> aggregation)
    : settings_(std::move(settings)),
      evaluation_(std::move(evaluation)),
      layout_(std::move(layout)),
      aggregation_(aggregation ? std::move(*aggregation) : Aggregation::plain(layout_)) {
  if (aggregation_.privacy) settings_.rounds = std::min(settings_.rounds, aggregation_.privacy->rounds);
}

Decision Coordinator::decide(const Store& store, const Event& event, Time now) const {
  Decision decision{.changes = {.state = store.state()}};
  JobState& state = decision.changes.state;
  const bool had_free_slot = free_slots(state) > 0;
  decision.reply =
      std::visit([&](const auto& typed) { return on(store, typed, now, decision.changes); }, event);
  if (is_over(state.phase)) state.noise_seeds.clear();
  if ((!had_free_slot || decision.changes.closing) && free_slots(state) > 0) state.free_since = now;
  return decision;
}

Result<Reply> Coordinator::handle(WritableStore& store, const Event& event, Time now) const {
  Decision decision = decide(store, event, now);
  RP_TRY(store.apply(decision.changes));
  return std::move(decision.reply);
}

// In a synchronous job, concurrency above the round's size is over-selection; below it, a slot is used again
// until the round is full.
int64_t Coordinator::free_slots(const JobState& state) const {
  if (state.phase != Phase::kRunning || is_full(state)) return 0;
  // More tasks may be open, if the concurrency has just been lowered.
  const int64_t free = std::max<int64_t>(0, settings_.concurrency - state.tasks[TaskState::kOpen]);
  if (settings_.is_async()) return state.refilling || free >= settings_.min_free_places ? free : 0;
  const int64_t beyond_concurrency =
      std::max<int64_t>(0, settings_.updates_per_round - settings_.concurrency);
  return std::clamp<int64_t>(free + beyond_concurrency - state.round.updates, 0, free);
}

std::optional<int64_t> Coordinator::scored_version(const JobState& state) const {
  if (evaluation_.devices == 0 || aggregation_.privacy ||
      (is_over(state.phase) && state.phase != Phase::kFinished))
    return std::nullopt;
  return state.phase == Phase::kFinished ? state.version : state.version - state.version % evaluation_.every;
}

Reply Coordinator::on(const Store& store, const CheckIn& event, Time now, Changes& changes) const {
  JobState& state = changes.state;
  std::optional<TaskRow> latest = store.latest_task_of(event.device, TaskKind::kTrain);
  // A store that counts users gives the latest task of any of the user's devices.
  if (latest && latest->state == TaskState::kOpen)
    return latest->device == event.device ? Reply{Verdict::kTask, std::move(latest)}
                                          : Reply{Verdict::kTookPart};
  if (std::optional<TaskRow> row = scoring_task(store, event, now, changes))
    return {Verdict::kTask, std::move(row)};
  if (is_over(state.phase)) return {Verdict::kFinished};
  if (state.phase == Phase::kPaused) return {Verdict::kPaused};
  if (latest) {
    if (std::optional<Reply> wait = reason_to_wait(event, *latest, state, now)) return *wait;
  }
  const int64_t free = free_slots(state);
  if (free <= 0) return {Verdict::kRoundFull};
  const int64_t expiries = latest ? expiries_of(*latest, now) : 0;
  // At the back of the queue, it gets only a slot that no other device has wanted for half a deadline.
  if (const Duration wait = settings_.deadline / 2;
      expiries >= kExpiriesToYield && std::chrono::abs(now - state.free_since) < wait)
    return {.verdict = Verdict::kTooSoon, .not_before = state.free_since + wait};

  state.refilling = free > 1;
  open_task(event, TaskKind::kTrain, state.version, now, changes);
  TaskRow& row = changes.tasks.back();
  if (latest) {
    row.participations = latest->participations;
    row.last_round = latest->last_round;
    row.outlier_round = latest->outlier_round;
    row.expiries = expiries;
    // Its wait for the slot comes off its time, so that it costs a round no more than one deadline.
    if (expiries >= kExpiriesToYield && now < state.free_since + settings_.deadline)
      row.deadline -= settings_.deadline / 2;
  }
  return {Verdict::kTask, row};
}

int64_t Coordinator::expiries_of(const TaskRow& latest, Time now) const {
  return now < latest.ended + expiry_memory(settings_.deadline) ? latest.expiries : 0;
}

std::optional<TaskRow> Coordinator::scoring_task(const Store& store, const CheckIn& event, Time now,
                                                 Changes& changes) const {
  JobState& state = changes.state;
  const std::optional<int64_t> version = scored_version(state);
  if (!event.can_evaluate || !version) return std::nullopt;
  std::optional<TaskRow> latest = store.latest_task_of(event.device, TaskKind::kEvaluate);
  if (latest && latest->state == TaskState::kOpen)
    return latest->device == event.device ? latest : std::nullopt;
  // Scoring comes before training, so a device that kept failing at it would never train.
  if (latest && latest->version == *version && latest->state != TaskState::kReturned) return std::nullopt;
  if (state.phase == Phase::kPaused || state.scoring_taken >= evaluation_.devices) return std::nullopt;
  ++state.scoring_taken;
  return open_task(event, TaskKind::kEvaluate, *version, now, changes);
}

std::optional<Reply> Coordinator::reason_to_wait(const CheckIn& event, const TaskRow& latest,
                                                 const JobState& state, Time now) const {
  if (!settings_.device_reuse && latest.state == TaskState::kAccepted) return Reply{Verdict::kUsed};
  if (aggregation_.privacy && aggregation_.privacy->sampling_rate == 0 && latest.participations > 0) {
    // An update is summed in the open round or a later one.
    const Participation limits = aggregation_.privacy->limits;
    if (latest.participations >= limits.max_rounds) return Reply{Verdict::kUsed};
    if (aggregation_.open_round(state) < latest.last_round + limits.separation)
      return Reply{Verdict::kTookPart};
  }
  // The masking threshold counts devices, so none may be in a sum twice.
  if (aggregation_.terms.is_masked() && latest.last_round == aggregation_.open_round(state))
    return Reply{Verdict::kTookPart};
  // The end lies ahead only if the clock was set back, which must not bar the device for as long.
  const Duration rest = std::chrono::abs(now - latest.ended);
  if (rest < settings_.min_gap)
    return Reply{.verdict = Verdict::kTooSoon, .not_before = latest.ended + settings_.min_gap};
  if (latest.version != state.version || may_try_again(latest.state)) return std::nullopt;
  // It may have data by now, and a round that every device has declined would otherwise never close.
  if (latest.state == TaskState::kDeclined &&
      (event.is_new_run || latest.device != event.device || rest >= settings_.deadline))
    return std::nullopt;
  return Reply{Verdict::kTookPart};
}

TaskRow Coordinator::open_task(const CheckIn& event, TaskKind kind, int64_t version, Time now,
                               Changes& changes) const {
  changes.tasks.push_back({.id = changes.state.next_task_id(),
                           .device = event.device,
                           .version = version,
                           .deadline = now + settings_.deadline,
                           .kind = kind,
                           .cohort = event.cohort});
  ++counts_of(changes.state, kind)[TaskState::kOpen];
  return changes.tasks.back();
}

Reply Coordinator::end_task(TaskRow row, TaskState state, Time now, Changes& changes) const {
  TaskCounts& counts = counts_of(changes.state, row.kind);
  --counts[row.state];
  ++counts[state];
  const bool is_scoring_now = row.kind == TaskKind::kEvaluate && row.version == scored_version(changes.state);
  if (is_scoring_now && state != TaskState::kAccepted) --changes.state.scoring_taken;
  row.state = state;
  row.ended = now;
  // Giving a task back shortly before its deadline delays a round as much as letting it expire.
  const bool is_late = (state == TaskState::kDeclined || state == TaskState::kReturned) &&
                       row.deadline - now < settings_.deadline / 4;
  if (state == TaskState::kExpired || is_late) ++row.expiries;
  changes.tasks.push_back(row);
  return {Verdict::kEnded, std::move(row)};
}

Screening Coordinator::inspect(const Store& store, const Upload& upload, const JobState& state) const {
  if (upload.fault || upload.is_summed_apart) return {upload.size, upload.fault};
  if (std::optional<UpdateFault> fault =
          find_fault(*upload.update, aggregation_.checked, aggregation_.infinite_buffers))
    return {.fault = std::move(fault)};
  // Only buffers are compared with the weights, which a replica might have to read.
  const std::shared_ptr<const NamedTensors> weights =
      layout_.values + layout_.counters > 0 ? store.weights() : std::make_shared<const NamedTensors>();
  if (!weights) return {};  // the job has ended, and let them go
  Screening screening = aggregation_.screen(upload.device, *upload.update, *weights, state);
  screening.size.states_examples = upload.states_examples;
  return screening;
}

Reply Coordinator::on(const Store& store, const Upload& event, Time now, Changes& changes) const {
  const std::variant<TaskRow, Reply> claimed = claim(store, event.device, event.task, TaskKind::kTrain);
  if (const Reply* reply = std::get_if<Reply>(&claimed)) {
    if (!reply->task || !is_refusal(reply->task->state)) return *reply;
    Reply again = *reply;
    Screening screening = inspect(store, event, changes.state);
    if (screening.fault) {
      again.task->state = refusal_for(screening.fault->kind);
      again.detail = std::move(screening.fault->detail);
      return again;
    }
    return may_correct(*again.task, changes.state, now) ? accept(*again.task, event, screening, now, changes)
                                                        : again;
  }

  const auto& row = std::get<TaskRow>(claimed);
  if (is_full(changes.state)) return end_task(row, TaskState::kSurplus, now, changes);
  Screening screening = inspect(store, event, changes.state);
  return screening.fault ? refuse(row, std::move(screening), now, changes)
                         : accept(row, event, screening, now, changes);
}

Reply Coordinator::refuse(TaskRow row, Screening screening, Time now, Changes& changes) const {
  JobState& state = changes.state;
  const TaskState refusal = refusal_for(screening.fault->kind);
  if (refusal == TaskState::kOutlier &&
      std::exchange(row.outlier_round, state.version + 1) != state.version + 1) {
    state.sizes.add_refused(screening.size);
    state.last_outlier = now;
  }
  Reply reply = end_task(std::move(row), refusal, now, changes);
  reply.detail = std::move(screening.fault->detail);
  return reply;
}

// A refusal frees the slot at once, but a valid update for the same task still counts while it is of use.
bool Coordinator::may_correct(const TaskRow& row, const JobState& state, Time now) const {
  return now < row.deadline && !is_over(state.phase) && state.version - row.version <= max_staleness() &&
         row.version >= aggregation_.rolled_back_at && !is_full(state);
}

std::pair<double, int64_t> Coordinator::weights_for(int64_t examples, int64_t staleness) const {
  const double factor = settings_.is_async() ? discount(settings_.staleness_weighting, staleness) : 1;
  // A masked update carries its own weight, and the server has no say in it.
  const bool is_equal = settings_.weighting == Weighting::kEqual || aggregation_.terms.is_masked();
  if (aggregation_.has_exact_weights) {
    const int64_t fresh = is_equal ? kFullWeight : examples;
    return {static_cast<double>(fresh) * factor, fresh};
  }
  const double share =
      is_equal ? 1 : static_cast<double>(examples) / static_cast<double>(settings_.weight_cap);
  return {static_cast<double>(integer_weight(share * factor)), integer_weight(share)};
}

Reply Coordinator::accept(TaskRow row, const Upload& upload, const Screening& screening, Time now,
                          Changes& changes) const {
  JobState& state = changes.state;
  std::shared_ptr<Update> changed;
  if (aggregation_.admits_changed(screening) && !upload.is_summed_apart) {
    changed = std::make_shared<Update>(*upload.update);
    aggregation_.admit(*changed, screening, state);
  }
  const Update& update = changed ? *changed : *upload.update;
  const int64_t claimed = std::min(update.examples, settings_.weight_cap);
  const int64_t examples = state.sizes.counted_examples(row.device, claimed);
  if (examples < claimed && settings_.weighting != Weighting::kEqual) {
    changes.notices.push_back(
        {kWeightLimited, row.device,
         text("it claims ", update.examples, " examples, far more than other devices have, and weighs as ",
              examples)});
  }
  const int64_t staleness = state.version - row.version;
  const auto [weight, fresh_weight] = weights_for(examples, staleness);
  changes.addition = {.update = upload.is_summed_apart ? nullptr : &update,
                      .weight = weight,
                      .group = static_cast<size_t>(state.round.updates % aggregation_.groups),
                      .rounding = aggregation_.rounding(),
                      .changed = changed};
  if (aggregation_.screens_updates() && !upload.is_summed_apart)
    state.sizes.add_accepted(row.device, screening.size, weight);
  ++state.round.updates;
  state.round.fresh_weight += fresh_weight;
  if (update.has_loss && !aggregation_.terms.is_masked())
    state.largest_loss.add(examples, update.loss, state.round);
  state.round.staleness += staleness;
  state.last_progress = now;
  if (++row.participations == 1 && aggregation_.counts_participants) ++state.participants;
  row.expiries = 0;
  row.last_round = aggregation_.open_round(state);
  return end_task(std::move(row), TaskState::kAccepted, now, changes);
}

Reply Coordinator::on(const Store& store, const ScoreReport& event, Time now, Changes& changes) const {
  const std::variant<TaskRow, Reply> claimed = claim(store, event.device, event.task, TaskKind::kEvaluate);
  if (const Reply* reply = std::get_if<Reply>(&claimed)) return *reply;
  const auto& row = std::get<TaskRow>(claimed);
  const Status valid = event.score.check();
  if (valid.ok()) {
    changes.scoring = {row.version, event.score};
    return end_task(row, TaskState::kAccepted, now, changes);
  }
  Reply reply = end_task(row, TaskState::kOutOfRange, now, changes);
  reply.detail = text("the score's sums are not those of any examples: ", valid.error().message);
  return reply;
}

Reply Coordinator::on(const Store& store, const Decline& event, Time now, Changes& changes) const {
  const std::variant<TaskRow, Reply> claimed = claim(store, event.device, event.task, std::nullopt);
  if (const Reply* reply = std::get_if<Reply>(&claimed)) return *reply;
  const TaskState state = event.may_return ? TaskState::kReturned : TaskState::kDeclined;
  return end_task(std::get<TaskRow>(claimed), state, now, changes);
}

Reply Coordinator::on(const Store& store, const Tick& event, Time now, Changes& changes) const {
  JobState& state = changes.state;
  for (TaskRow& row : store.open_tasks(now)) end_task(std::move(row), TaskState::kExpired, now, changes);
  if (can_close(state, now) || event.must_close) {
    if (!event.may_close) return {Verdict::kWaiting};
    JobState before = state;
    // The unmasker answers for one set of tasks, so that set must be stored as final before it is asked.
    state.is_sealed = aggregation_.terms.is_masked() && event.secrets.masks == nullptr;
    if (state.is_sealed) return {Verdict::kWaiting};
    const Status closed = close_round(store, event, now, changes);
    if (closed.ok()) return {Verdict::kAdvanced};
    // The round stays whole, for when the job is resumed.
    state = std::move(before);
    state.phase = Phase::kPaused;
    state.failure = text("round ", aggregation_.open_round(state), ": ", closed.error().message);
    changes.notices.push_back({kFailedStep, "", state.failure});
    return {Verdict::kFailed};
  }
  const bool waited_enough =
      settings_.give_up_after > Duration(0) && now >= state.last_progress + settings_.give_up_after;
  if (state.phase == Phase::kRunning && waited_enough) {
    drop_tasks(store.open_tasks(Time::max()), TaskState::kSurplus, now, changes);
    state.phase = Phase::kGaveUp;
  }
  return {Verdict::kWaiting};
}

// A round that cannot fill closes with its minimum once a deadline has passed without a new update. Devices
// that took a silent one's slot get a second deadline, and no more, or those that keep failing would hold it
// open.
std::optional<Time> Coordinator::closing_time(const JobState& state) const {
  if (state.phase != Phase::kRunning) return std::nullopt;
  const int64_t updates = state.round.updates;
  const int64_t outliers = state.sizes.round.outliers;
  const bool is_idle = state.tasks[TaskState::kOpen] == 0;
  const Duration patience = (is_idle ? 1 : 2) * settings_.deadline;
  const Time last_news = std::max(state.last_progress, state.last_outlier);
  // Only a round that closes can raise the bounds, so one must close even if they have refused every update.
  if (updates < settings_.min_updates)
    return state.sizes.has_been_outgrown(updates) ? std::optional(last_news + patience) : std::nullopt;
  // In a fleet with no device to spare, an outlier would otherwise cost each round a deadline.
  const bool lacks_only_outliers =
      is_idle && outliers <= updates && updates + outliers >= settings_.updates_per_round;
  return lacks_only_outliers ? last_news + std::min(kWaitForSubstitute, patience)
                             : state.last_progress + patience;
}

bool Coordinator::can_close(const JobState& state, Time now) const {
  if (is_over(state.phase) || !state.failure.empty()) return false;
  return is_full(state) || now >= closing_time(state).value_or(Time::max());
}

RoundCounts Coordinator::counts_in(const JobState& state) const {
  const int64_t updates = aggregation_.privacy ? aggregation_.divisor : state.round.updates;
  return {.number = aggregation_.open_round(state),
          .updates = updates,
          .population = std::max({aggregation_.population, state.participants,
                                  aggregation_.privacy || settings_.is_async() ? 0 : updates})};
}

// Nothing if the round must be left out, and then a notice says why.
Result<std::optional<Coordinator::Step>> Coordinator::usable_step(
    const Store& store, const Tick& tick, std::shared_ptr<const NoiseBuffers>& noise_buffers,
    Changes& changes) const {
  JobState& state = changes.state;
  const auto leave_out = [&](std::string device, const std::string& why) {
    changes.notices.push_back({kSpoiledRound, std::move(device),
                               text("round ", aggregation_.open_round(state), " was left out: ", why)});
    return std::nullopt;
  };
  if (aggregation_.bounds_outliers) state.sizes.measure_parameters(*store.weights(), layout_);
  // To save memory, a store may let go of the weights here, and of the sums at `copy_of_weights`.
  const std::span<const UpdateSum> sums = store.sums();
  if (aggregation_.screens_updates()) {
    // A median or a trimmed mean withstands it.
    const std::optional<UpdateRecord> outlier = state.sizes.close_round(state.round.updates, sums);
    if (outlier && aggregation_.groups == 1)
      return leave_out(outlier->device,
                       text("one update had a norm of ", outlier->norm, ", far beyond the others'"));
    if (state.round.updates < settings_.min_updates)
      return leave_out("", "most of its updates were outliers, so the bounds have been raised");
  }
  NoiseBuffers stored = aggregation_.adds_noise(tick.secrets) ? store.noise_buffers() : NoiseBuffers();
  RoundMean mean = RP_TRY(mean_of_round(aggregation_, layout_, sums, tick.secrets, std::move(stored), state));
  noise_buffers = std::move(mean.noise_buffers);
  if (!mean.spoiled && aggregation_.bounds_outliers && aggregation_.terms.is_masked())
    mean.spoiled = state.sizes.close_masked_round(size_of(mean, layout_, *store.weights()));
  if (mean.spoiled) return leave_out("", *mean.spoiled);
  ServerStep step = RP_TRY(take_server_step(aggregation_.algorithm, layout_,
                                            {store.copy_of_weights(layout_), store.server_state()},
                                            {mean.totals, mean.scale, counts_in(state)}, tick.step));
  if (aggregation_.changes_basis_at(aggregation_.open_round(state)))
    aggregation_.algorithm.change_basis(step.weights);
  if (const std::optional<std::string> overflow =
          find_overflow(aggregation_, layout_, step.weights, mean.totals.rows))
    return leave_out("", *overflow);
  if (aggregation_.bounds_outliers) state.sizes.allow_for_step(step.weights, layout_, mean.totals.rows);
  return Step{std::move(step), std::move(mean.totals.rows)};
}

Status Coordinator::close_round(const Store& store, const Tick& tick, Time now, Changes& changes) const {
  JobState& state = changes.state;
  std::shared_ptr<const NoiseBuffers> noise_buffers;
  std::optional<Step> step = RP_TRY(usable_step(store, tick, noise_buffers, changes));
  if (!step) {
    step = {{store.copy_of_weights(layout_), store.server_state()}, no_rows_of(layout_)};
    if (aggregation_.algorithm.start_afresh != nullptr)
      aggregation_.algorithm.start_afresh(step->next.weights);
  }
  std::exchange(state.largest_loss, {}).settle(state.round);
  state.last_outlier = {};
  changes.closing = {std::make_shared<NamedTensors>(std::move(step->next.weights)),
                     std::exchange(state.round, {}),
                     now,
                     std::make_shared<const ServerState>(std::move(step->next.state)),
                     std::move(step->changed),
                     std::move(noise_buffers)};
  if (evaluation_.is_due(++state.version, last_version())) state.scoring_taken = 0;
  changes.noisy_score = end_score_window(aggregation_, evaluation_, last_version(), state);
  if (state.version >= last_version()) {
    state.phase = Phase::kFinished;
    drop_tasks(store.open_tasks_before(kEveryVersion), TaskState::kSurplus, now, changes);
  } else {
    drop_tasks(store.open_tasks_before(state.version - max_staleness()),
               settings_.is_async() ? TaskState::kStale : TaskState::kSurplus, now, changes);
  }
  return {};
}

// Ends these tasks, but for those past their deadline, which the same tick has already ended.
void Coordinator::drop_tasks(std::vector<TaskRow> rows, TaskState state, Time now, Changes& changes) const {
  for (TaskRow& row : rows) {
    if (row.deadline > now) end_task(std::move(row), state, now, changes);
  }
}

Reply Coordinator::on(const Store& store, const Control& event, Time now, Changes& changes) const {
  JobState& state = changes.state;
  if (is_over(state.phase)) return {Verdict::kFinished};
  if (event == Control::kCancel) {
    for (TaskRow& row : store.open_tasks(Time::max()))
      end_task(std::move(row), TaskState::kSurplus, now, changes);
    state.phase = Phase::kCancelled;
  } else if (event == Control::kFinish) {
    for (TaskRow& row : store.open_tasks_before(kEveryVersion))
      end_task(std::move(row), TaskState::kSurplus, now, changes);
    if (state.version % evaluation_.every != 0) state.scoring_taken = 0;
    state.phase = Phase::kFinished;
  } else if (event == Control::kPause) {
    state.phase = Phase::kPaused;
  } else if (event == Control::kStart || state.phase == Phase::kPaused) {
    if (event == Control::kResume) {
      state.phase = Phase::kRunning;
      state.failure.clear();
    }
    state.last_progress = now;
  }
  return {Verdict::kWaiting};
}

}  // namespace redpoll

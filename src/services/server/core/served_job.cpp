#include "services/server/core/served_job.h"

#include "services/common/log.h"

namespace redpoll {
namespace {

// Long enough for the waiting devices of a quiet server to ask again; on a busy one, some ask sooner.
constexpr Duration kGiveWay = std::chrono::seconds(2);
constexpr int kIdlePassesBeforeUnloading = 240;  // a minute
constexpr int kIdlePassesOfEndedJob = 6;

}  // namespace

ServedJob::ServedJob(Database& database, Bases& bases, const Transaction& transaction, const JobRecord& added,
                     JobPackage package)
    : database_(database),
      bases_(bases),
      store_(database, added.key),
      registration_(database, store_, {added, package.definition}) {
  registration_.adopt({added, package.definition});
  write_job_row(transaction, added, package.definition);
  store_.create(transaction, weights_of(*package.model, package.layout), encode_package(package),
                added.created);
  use(assets_of(std::move(package)));
}

ServedJob::ServedJob(Database& database, Bases& bases, JobRow row)
    : database_(database),
      bases_(bases),
      store_(database, row.record.key),
      registration_(database, store_, row) {
  store_.reload();
  registration_.adopt(std::move(row));
  replan();
  outages_.on_commit();
  outages_.after_restart();
}

void ServedJob::reload() {
  outages_.on_rollback();
  flare_state_ = {};
  versions_.clear_cache();
  changes_.clear_cache();
  store_.reload();
  registration_.reload();
  replan();
}

void ServedJob::catch_up(const std::optional<std::string>& summary) {
  const int64_t before = store_.amendments();
  store_.catch_up(summary);
  if (store_.amendments() == before) return;
  registration_.reload();
  replan();
}

// Keeps the job's assets in memory, and blames the job if memory runs out.
void ServedJob::mark_in_use() {
  idle_passes_ = 0;
  is_unloaded_ = false;
  database_.set_work_tag(record().key);
}

Result<std::shared_ptr<const JobAssets>> ServedJob::assets() {
  mark_in_use();
  if (assets_ && (store_.has_weights() || is_over(state().phase) || is_stopped_by_damage())) return assets_;
  // The package never changes, so other replicas need not wait while it is read. The weights do.
  std::shared_ptr<const JobAssets> loaded = assets_ ? assets_ : RP_TRY(read_assets());
  lock();
  use(std::move(loaded));
  return assets_;
}

Result<std::shared_ptr<const JobAssets>> ServedJob::read_assets() {
  if (package_damage_) return *package_damage_;
  const Result<Bytes> encoded = store_.package();
  Result<JobPackage> package = encoded.ok() ? read_with_base(*encoded) : encoded.error();
  if (package.ok()) return assets_of(with_first_weights_on_disk(std::move(*package), bases_));
  if (package.error().kind == ErrorKind::kIo) return package.error();
  store_.damage().note("its model and evaluation data cannot be read: " + package.error().message);
  return *(package_damage_ = damage().error());
}

Result<JobPackage> ServedJob::read_with_base(ByteView encoded) {
  const std::string hash = registration_.definition().base_sha256;
  if (hash.empty()) return read_package(encoded);
  const auto read = [&]() -> Result<JobPackage> { return read_package(encoded, RP_TRY(bases_.open(hash))); };
  Result<JobPackage> package = read();
  if (!package.ok() && package.error().kind != ErrorKind::kIo && bases_.drop_copy(hash)) package = read();
  if (package.ok() || package.error().kind == ErrorKind::kIo) return package;
  return invalid(package.error().message, ". To mend a base, submit its job again and restart the server");
}

// Null lets their memory go.
void ServedJob::use(std::shared_ptr<const JobAssets> loaded) {
  assets_ = std::move(loaded);
  if (!assets_) {
    make_coordinator();
    return store_.use_layout(nullptr);
  }
  const JobPackage& package = assets_->package;
  spend_.set_plan(package.aggregation.privacy);
  store_.use_layout(&package.layout, &package.aggregation);
  spend_.replan();
  make_coordinator();
}

Status ServedJob::read_privacy() {
  if (job().privacy.is_on && !privacy() && !package_damage_) RP_TRY(assets());
  return {};
}

Update& ServedJob::scratch_update() {
  versions_.drop_large_files();
  store_.make_room_for_update();
  return scratch_update_;
}

Result<WeightsFile> ServedJob::weights_file(int64_t version) {
  mark_in_use();
  return versions_.file(version);
}

Result<WeightsFile> ServedJob::offered_file(int64_t version) {
  if (job().compression.download == Compression::kNone) return weights_file(version);
  const std::shared_ptr<const JobAssets> loaded = RP_TRY(assets());
  return versions_.file(version, &loaded->package);
}

std::optional<ChangesFile> ServedJob::changes_file(const JobAssets& assets, int64_t version, int64_t held) {
  if (!assets.package.aggregation.offers_changes) return std::nullopt;
  return changes_.file(version, held, assets.package.layout);
}

UploadTerms ServedJob::upload_terms(const JobAssets& assets) const {
  UploadTerms terms = assets.package.aggregation.terms_in(state());
  if (terms.is_masked()) terms.masking.job_id = record().id;
  return terms;
}

Status ServedJob::check_can_go_on() {
  if (!is_over(state().phase)) RP_TRY(assets());
  return is_stopped_by_damage() ? damage().error() : Status();
}

Result<Reply> ServedJob::check_in(CheckIn request, Time now) {
  const Event event = std::move(request);
  RP_TRY(check_can_go_on());
  // A device may be told to wait on a state that lags, as it will ask again. Only a task needs the lock.
  if (database_.others_may_write()) {
    Decision decision = coordinator_.decide(store_, event, now);
    if (const std::optional<Error>& failure = database_.failure()) return *failure;
    if (decision.reply.verdict != Verdict::kTask) return conclude(event, std::move(decision), now);
  }
  return handle(lock(), event, now);
}

Result<Reply> ServedJob::handle(const Transaction& transaction, const Event& event, Time now) {
  const auto* order = std::get_if<Control>(&event);
  if (order == nullptr || *order != Control::kCancel) RP_TRY(check_can_go_on());
  // It can count in the next round, and would be surplus in this one.
  if (std::holds_alternative<Upload>(event) && job().federation.is_async() && waits_for_strategy())
    return Error{ErrorKind::kIo, "the round waits for its strategy; try again"};
  Reply reply = RP_TRY(apply(transaction, event, now));
  if (reply.verdict == Verdict::kTask && damage().versions().contains(reply.task->version)) {
    // Its weights cannot be sent, so the device gets other work.
    const Decline decline{reply.task->device, reply.task->id, reply.task->kind == TaskKind::kTrain};
    RP_TRY(apply(transaction, decline, now));
    reply = RP_TRY(apply(transaction, event, now));
  }
  if (std::holds_alternative<Upload>(event) && state().round.updates >= job().federation.updates_per_round) {
    if (assets_ && assets_->package.layout.bytes() >= kTooLargeForSpares) scratch_update_ = {};
    RP_TRY(tick(transaction, now));
  }
  const bool is_scored = std::holds_alternative<ScoreReport>(event) && reply.verdict == Verdict::kEnded;
  if (is_scored || (reply.verdict == Verdict::kAdvanced && privacy() && job().evaluation.devices > 0)) {
    const int64_t version = is_scored ? reply.task->version : state().version;
    if (is_on_devices(job().evaluation.best_metric)) store_.consider_as_best(transaction, job(), version);
    RP_TRY(finish_at_target(transaction, version, now));
  }
  return reply;
}

Result<Reply> ServedJob::apply(const Transaction& transaction, const Event& event, Time now) {
  // After a failure the store may lack what a decision needs.
  if (const std::optional<Error>& failure = database_.failure()) return *failure;
  Decision decision = coordinator_.decide(store_, event, now);
  if (must_give_way(decision, now))
    decision = {.changes = {.state = state()}, .reply = {Verdict::kRoundFull}};
  RP_TRY(store_.apply(transaction, decision.changes));
  RP_TRY(adopt_pending(transaction, decision.changes, now));
  outages_.mark_with_changes(transaction, now);
  if (decision.changes.closing) versions_.drop_old(coordinator_);
  return conclude(event, std::move(decision), now);
}

// Counts a decision that stands, and gives its reply.
Reply ServedJob::conclude(const Event& event, Decision decision, Time now) {
  if (decision.reply.verdict == Verdict::kRoundFull) last_round_full_ = now;
  activity_.count(event, decision, now);
  return std::move(decision.reply);
}

// A device whose task has just failed asks again at once. It would beat all that were told to wait, and one
// that always fails would keep its client slot for ever.
bool ServedJob::must_give_way(const Decision& decision, Time now) const {
  const bool opens_task = decision.reply.verdict == Verdict::kTask && !decision.changes.tasks.empty();
  if (!opens_task || !last_round_full_) return false;
  const std::optional<TaskRow> before =
      store_.latest_task_of(decision.reply.task->device, decision.reply.task->kind);
  if (!before || !(is_refusal(before->state) || before->state == TaskState::kReturned)) return false;
  const Time began = before->deadline - job().federation.deadline;
  return *last_round_full_ >= began && std::chrono::abs(now - before->ended) < kGiveWay;
}

// The noise is stored in the same transaction as the version that it is in, and nobody sees that before.
Status ServedJob::tick(const Transaction& transaction, Time now, const std::vector<int64_t>* masks) {
  if (has_strategy_step()) return tick_with_strategy(transaction, now, masks);
  Tick event{.secrets = {privacy() ? std::optional(fresh_key()) : std::nullopt}};
  event.secrets.masks = masks;
  RP_TRY(handle(transaction, event, now));
  return {};
}

Status ServedJob::put_score(const Transaction& transaction, int64_t version, const Score& score,
                            const CustomScores& custom, Time now) {
  store_.put_score(transaction, version, score, custom);
  store_.consider_as_best(transaction, job(), version);
  return finish_at_target(transaction, version, now);
}

Status ServedJob::finish_at_target(const Transaction& transaction, int64_t version, Time now) {
  const EvaluationSettings& evaluation = job().evaluation;
  if (!evaluation.target || is_over(state().phase) || is_stopped_by_damage()) return {};
  std::optional<RoundRecord> round = store_.round(version);
  if (!round) return {};
  // A few devices' scores are too little to go by.
  if (round->on_devices && !privacy() && round->on_devices->reports < evaluation.devices)
    round->on_devices.reset();
  if (reaches_target(evaluation, round->score, round->on_devices) ||
      reaches_custom_target(evaluation, round->custom))
    RP_TRY(handle(transaction, Control::kFinish, now));
  return {};
}

Status ServedJob::count_lost_rounds(const Transaction& transaction, Time now) {
  if (!spend_.store_lost_branches(transaction)) return {};
  replan();
  log_event(LogLevel::kWarning, "lost_rounds_counted",
            {{"job", record().name},
             {"epsilon", privacy()->epsilon_after(closed_rounds())},
             {"rounds_allowed", planned_rounds()}});
  if (planned_rounds() <= closed_rounds()) RP_TRY(handle(transaction, Control::kFinish, now));
  return {};
}

Status ServedJob::resume(Time now) {
  if (!is_over(state().phase) && !is_stopped_by_damage()) {
    const Transaction transaction = lock();
    RP_TRY(assets());
    store_.check_round();
    store_.drop_stale_sums(transaction);
  }
  return is_stopped_by_damage() ? Status() : end_pause(now);
}

// `Control::kStart` keeps the lost time from counting as a wait for updates.
Status ServedJob::end_pause(Time now) {
  if (!outages_.is_paused()) return {};
  const Transaction transaction = lock();
  if (!is_stopped_by_damage() && outages_.end_pause(transaction, now))
    RP_TRY(handle(transaction, Control::kStart, now));
  return {};
}

// So that replicas do not take the lock for nothing.
bool ServedJob::needs_tick(Time now) const {
  if (waits_for_strategy()) return false;
  const JobState before = state();
  if (is_over(before.phase) ? before.evaluations[TaskState::kOpen] == 0
                            : outages_.unmasker_trouble().has_value())
    return false;
  return !database_.others_may_write() || coordinator_.can_close(before, now) ||
         coordinator_.decide(store_, Tick{.may_close = false}, now).changes.state != before;
}

Status ServedJob::maintain(Time now) {
  if (outages_.is_short_of_memory() && outages_.rests_for_memory(coordinator_.can_close(state(), now), now))
    return {};
  RP_TRY(read_privacy());
  if (!is_stopped_by_damage()) {
    RP_TRY(check_can_go_on());
    RP_TRY(end_pause(now));
    if (needs_tick(now)) RP_TRY(tick(lock(), now));
    outages_.heartbeat(now);
    enrolments_.maintain(database_, now);
    keys_.maintain(database_, now);
    versions_.drop_old(coordinator_);
  }
  const int patience = is_over(state().phase) ? kIdlePassesOfEndedJob : kIdlePassesBeforeUnloading;
  if (!is_unloaded_ && ++idle_passes_ >= patience) unload();
  return {};
}

void ServedJob::unload() {
  flare_state_ = {};
  versions_.clear_cache();
  changes_.clear_cache();
  scratch_update_ = {};
  use(nullptr);
  is_unloaded_ = true;
}

}  // namespace redpoll

#include "services/server/core/served_job.h"

#include "device/formats/crc32.h"
#include "device/protocol/payloads.h"
#include "host/job/eligibility.h"
#include "host/job/schedule.h"
#include "services/common/log.h"
#include "services/server/core/funnel.h"

namespace redpoll {
namespace {

constexpr int64_t kCachedBytes = 16 << 20;
constexpr int64_t kMaxUnscored = 64;  // versions that wait for an evaluation which has fallen behind
// Long enough for the waiting devices of a quiet server to ask again; on a busy one, some ask sooner.
constexpr Duration kGiveWay = std::chrono::seconds(2);

std::string_view funnel_event(const Reply& reply, bool is_new) {
  switch (reply.verdict) {
    case Verdict::kTask:
      if (!is_new) return funnel::kTaskAgain;
      return reply.task->kind == TaskKind::kTrain ? funnel::kTask : funnel::kEvaluationTask;
    case Verdict::kRoundFull: return funnel::kRoundFull;
    case Verdict::kTookPart: return funnel::kTookPart;
    case Verdict::kTooSoon: return funnel::kTooSoon;
    case Verdict::kUsed: return funnel::kUsed;
    case Verdict::kPaused: return funnel::kPaused;
    default: return funnel::kJobOver;
  }
}

std::string end_of(const TaskRow& row) {
  return text(row.kind == TaskKind::kTrain ? "" : funnel::kEvaluation, name_of(row.state));
}

const std::string* sender_of_result(const Event& event) {
  if (const auto* upload = std::get_if<Upload>(&event)) return &upload->device;
  const auto* report = std::get_if<ScoreReport>(&event);
  return report == nullptr ? nullptr : &report->device;
}

}  // namespace

std::shared_ptr<const JobAssets> assets_of(JobPackage package) {
  Bytes program = protocol::encode_program(*package.model, package.layout);
  const uint32_t crc32 = crc32_of(program);
  return std::make_shared<const JobAssets>(JobAssets{std::move(package), std::move(program), crc32});
}

Result<Model> model_with_weights(const JobAssets& assets, ByteView weights_file) {
  Model model = *assets.package.model;
  set_weights(model, assets.package.layout, RP_TRY(weights_in(weights_file, assets.package.layout)));
  return model;
}

ServedJob::ServedJob(Database& database, JobRecord record, JobDefinition definition)
    : database_(database),
      record_(std::move(record)),
      definition_(std::move(definition)),
      store_(database, record_.key),
      coordinator_(job().federation, job().evaluation, {}) {}

Result<std::unique_ptr<ServedJob>> ServedJob::create(Database& database, JobRecord record,
                                                     std::shared_ptr<const JobAssets> assets,
                                                     ByteView encoded) {
  const JobPackage& package = assets->package;
  std::unique_ptr<ServedJob> job(new ServedJob(database, std::move(record), package.definition));
  RP_TRY(job->read_keys());
  write_job_row(database, job->record_, job->definition_);
  job->store_.create(weights_of(*package.model, package.layout), encoded, job->record_.created);
  job->use(std::move(assets));
  return job;
}

std::unique_ptr<ServedJob> ServedJob::open(Database& database, JobRow row) {
  JobDefinition definition;
  definition.job.name = row.record.name;
  if (row.definition.ok()) definition = *row.definition;
  std::unique_ptr<ServedJob> job(new ServedJob(database, row.record, std::move(definition)));
  job->store_.reload();
  job->take_over(std::move(row));
  job->on_stored();
  job->pause_ = Pause::kServerWasDown;
  return job;
}

Status ServedJob::read_privacy() {
  if (job().privacy.is_on && !privacy_ && !package_damage_) RP_TRY(assets());
  return {};
}

Status ServedJob::read_keys() {
  jwt_verifier_.reset();
  if (definition_.jwt_keys.empty()) return {};
  const ServingSettings& serving = job().serving;
  jwt_verifier_ =
      RP_TRY(JwtVerifier::create(definition_.jwt_keys, serving.jwt_issuer,
                                 serving.jwt_audience.empty() ? job().name : serving.jwt_audience));
  return {};
}

// Undoes a change that was not stored, or takes over another replica's.
void ServedJob::read_access() {
  for (JobRow& row : read_job_rows(database_, record_.key, record_.key)) take_over(std::move(row));
}

void ServedJob::take_over(JobRow row) {
  record_.token_hash = std::move(row.record.token_hash);
  if (!row.definition.ok()) return store_.damage().note(row.definition.error().message);
  if (encode_definition(*row.definition) != encode_definition(definition_))
    definition_ = std::move(*row.definition);
  if (const Status status = read_keys(); !status.ok()) store_.damage().note(status.error().message);
}

void ServedJob::use(std::shared_ptr<const JobAssets> assets) {
  assets_ = std::move(assets);
  if (!assets_) {
    coordinator_ = {job().federation, job().evaluation, {}};
    return store_.use_layout(nullptr);
  }
  const JobPackage& package = assets_->package;
  privacy_ = package.aggregation.privacy;
  coordinator_ = {job().federation, job().evaluation, package.layout, package.aggregation};
  store_.use_layout(&package.layout, &package.aggregation);
  replan_privacy();
}

UploadTerms ServedJob::upload_terms(const JobAssets& assets) const {
  UploadTerms terms = assets.package.aggregation.terms_in(state());
  if (terms.is_masked()) terms.masking.job_id = record_.id;
  return terms;
}

void ServedJob::heard_from_unmasker(const Status& outcome, Time now) {
  if (!outcome.ok()) {
    if (!unmasker_trouble_)
      log_event(LogLevel::kError, "unmasker_failed",
                {{"job", record_.name}, {"error", outcome.error().message}});
    unmasker_trouble_ = outcome.error();
  } else if (std::exchange(unmasker_trouble_, std::nullopt)) {
    log_event(LogLevel::kInfo, "unmasker_recovered", {{"job", record_.name}});
    if (const Status status = restart_clock(now); !status.ok()) database_.fail(status.error());
  }
}

void ServedJob::unmask(int64_t version, const std::vector<int64_t>& masks, Time now) {
  store_.take_turn();
  if (!state().is_sealed || state().version != version || is_stopped_by_damage()) return;
  Tick closing = tick();
  closing.secrets.masks = &masks;
  if (const Result<Reply> reply = handle(closing, now); !reply.ok()) database_.fail(reply.error());
}

// The noise is stored in the same transaction as the version that it is in, and nobody sees that before.
Tick ServedJob::tick() const { return {.secrets = {privacy_ ? std::optional(fresh_key()) : std::nullopt}}; }

Result<std::shared_ptr<const JobAssets>> ServedJob::assets() {
  idle_tends_ = 0;
  database_.work_for(record_.key);
  if (assets_ && (store_.has_weights() || is_over(state().phase) || is_stopped_by_damage())) return assets_;
  std::shared_ptr<const JobAssets> loaded = assets_ ? assets_ : RP_TRY(read_assets());
  store_.take_turn();
  use(std::move(loaded));
  return assets_;
}

Result<std::shared_ptr<const JobAssets>> ServedJob::read_assets() {
  if (package_damage_) return *package_damage_;
  const Result<Bytes> encoded = store_.package();
  Result<JobPackage> package = encoded.ok() ? decode_package(*encoded, false) : encoded.error();
  if (package.ok()) return assets_of(std::move(*package));
  if (!encoded.ok() && encoded.error().kind == ErrorKind::kIo) return encoded.error();
  store_.damage().note("its model and evaluation data cannot be read: " + package.error().message);
  return *(package_damage_ = damage().error());
}

int64_t ServedJob::free_places() const { return coordinator_.free_places(state()); }

int64_t ServedJob::last_version() const {
  return state().phase == Phase::kFinished ? state().version : planned_rounds();
}

void ServedJob::put_score(int64_t version, const Score& score, Time now) {
  store_.put_score(version, score);
  store_.consider_as_best(job(), version);
  if (const Status status = finish_at_target(version, now); !status.ok()) database_.fail(status.error());
}

Status ServedJob::finish_at_target(int64_t version, Time now) {
  const EvaluationSettings& evaluation = job().evaluation;
  if (!evaluation.target || is_over(state().phase) || is_stopped_by_damage()) return {};
  for (RoundRecord& round : store_.rounds(version, 1)) {
    // A few devices' scores are too little to go by.
    if (round.on_devices && round.on_devices->reports < evaluation.devices) round.on_devices.reset();
    if (reaches_target(evaluation, round.score, round.on_devices)) RP_TRY(handle(Control::kFinish, now));
  }
  return {};
}

bool ServedJob::has_had_task(const std::string& device) {
  if (store_.latest_task_of(device, TaskKind::kTrain)) return true;
  // Another replica may have just given it its first.
  store_.take_turn();
  return store_.latest_task_of(device, TaskKind::kTrain).has_value();
}

Reply ServedJob::preview(const CheckIn& check_in, Time now) const {
  return coordinator_.decide(store_, check_in, now).reply;
}

std::optional<std::string> ServedJob::turn_away(const std::string& device, const protocol::DeviceInfo& info,
                                                Time now) {
  std::optional<std::string> unmet = unmet_requirement(job().serving.require, info);
  if (!unmet || is_over(state().phase)) return std::nullopt;
  const std::string cohort = funnel::cohort_of(info);
  sightings_.check_in(now);
  store_.count(funnel::kCheckIn, cohort);
  complain(funnel::kIneligible, cohort, {now, device, *unmet});
  return unmet;
}

Result<Reply> ServedJob::handle(const Event& event, Time now) {
  const auto* order = std::get_if<Control>(&event);
  if (order != nullptr && *order == Control::kCancel) return apply(event, now);
  if (!is_over(state().phase)) RP_TRY(assets());
  if (is_stopped_by_damage()) return damage().error();
  Reply reply = RP_TRY(apply(event, now));
  if (reply.verdict == Verdict::kTask && damage().versions().contains(reply.task->version)) {
    // Its weights cannot be sent, so the device gets other work.
    RP_TRY(apply(Decline{reply.task->device, reply.task->id, reply.task->kind == TaskKind::kTrain}, now));
    reply = RP_TRY(apply(event, now));
  }
  if (std::holds_alternative<Upload>(event) && state().round.updates >= job().federation.updates_per_round)
    RP_TRY(apply(tick(), now));
  if (std::holds_alternative<ScoreReport>(event) && reply.verdict == Verdict::kEnded) {
    if (is_on_devices(job().evaluation.best_metric)) store_.consider_as_best(job(), reply.task->version);
    RP_TRY(finish_at_target(reply.task->version, now));
  }
  return reply;
}

// A device may be told to wait on a state that lags, as it will ask again. All else needs the turn.
Decision ServedJob::decide(const Event& event, Time now) {
  if (database_.may_change() && std::holds_alternative<CheckIn>(event)) {
    Decision guess = coordinator_.decide(store_, event, now);
    if (guess.reply.verdict != Verdict::kTask) return guess;
  }
  store_.take_turn();
  // After a failure the store may lack what a decision needs.
  return database_.failure() ? Decision{{.state = state()}, {Verdict::kWaiting}}
                             : coordinator_.decide(store_, event, now);
}

Result<Reply> ServedJob::apply(const Event& event, Time now) {
  Decision decision = decide(event, now);
  if (must_give_way(decision, now)) decision = {{.state = state()}, {Verdict::kRoundFull}};
  if (decision.reply.verdict == Verdict::kRoundFull) last_round_full_ = now;
  RP_TRY(store_.apply(decision.changes));
  if (store_.has_changes() && pause_ == Pause::kNone) store_.set_served_at(now);
  count(event, decision, now);
  for (const Changes::Notice& notice : decision.changes.notices)
    complain(notice.event, "", {now, notice.device, notice.detail});
  if (decision.changes.closing) drop_old_versions();
  return std::move(decision.reply);
}

// A device whose task has just failed asks again at once. It would beat all that were told to wait, and one
// that always fails would keep its place for ever.
bool ServedJob::must_give_way(const Decision& decision, Time now) const {
  const bool opens_task = decision.reply.verdict == Verdict::kTask && !decision.changes.tasks.empty();
  if (!opens_task || !last_round_full_) return false;
  const std::optional<TaskRow> before =
      store_.latest_task_of(decision.reply.task->device, decision.reply.task->kind);
  if (!before || !(is_refusal(before->state) || before->state == TaskState::kReturned)) return false;
  const Time began = before->deadline - job().federation.deadline;
  return *last_round_full_ >= began && std::chrono::abs(now - before->ended) < kGiveWay;
}

void ServedJob::count(const Event& event, const Decision& decision, Time now) {
  const Reply& reply = decision.reply;
  if (const auto* check_in = std::get_if<CheckIn>(&event)) {
    sightings_.check_in(now);
    store_.count(funnel::kCheckIn, check_in->cohort);
    store_.count(funnel_event(reply, !decision.changes.tasks.empty()), check_in->cohort);
  } else if (!reply.detail.empty()) {
    complain(end_of(*reply.task), reply.task->cohort, {now, reply.task->device, reply.detail});
  } else if (!decision.changes.tasks.empty()) {
    for (const TaskRow& row : decision.changes.tasks) {
      store_.count(end_of(row), row.cohort);
      if (row.state == TaskState::kExpired || row.state == TaskState::kStale)
        sightings_.complain(end_of(row), {now, row.device});
    }
  } else if (const std::string* device = sender_of_result(event)) {
    const std::string cohort = reply.task ? reply.task->cohort : funnel::cohort_of({});
    if (reply.verdict == Verdict::kUnknownTask)
      return complain(funnel::kUnknownTask, cohort, {now, *device, "the device holds no such task"});
    const bool is_late = reply.task && reply.task->state != TaskState::kAccepted;
    store_.count(is_late ? funnel::kLate : funnel::kRepeated, cohort);
    if (is_late) sightings_.complain(funnel::kLate, {now, *device});
  }
}

void ServedJob::complain(std::string_view event, const std::string& cohort, Complaint complaint) {
  store_.count(event, cohort);
  log_event(event == funnel::kIneligible ? LogLevel::kDebug : LogLevel::kWarning, event,
            {{"job", record_.name}, {"device", complaint.device}, {"detail", complaint.detail}});
  sightings_.complain(event, std::move(complaint));
}

Result<WeightsFile> ServedJob::cached_file(int64_t version, bool is_packed) {
  idle_tends_ = 0;
  database_.work_for(record_.key);
  if (const auto found = cached_weights_.find({version, is_packed}); found != cached_weights_.end())
    return found->second;
  // One that is still being sent stays, or the next device would get a copy of its own.
  int64_t cached = 0;
  for (const auto& [held, file] : cached_weights_) cached += file.size;
  std::erase_if(cached_weights_, [&](const auto& entry) {
    const bool is_idle = entry.second.bytes.use_count() == 1;
    if (!is_idle || (cached <= kCachedBytes && entry.first.first + 2 > state().version)) return false;
    cached -= entry.second.size;
    return true;
  });
  std::optional<WeightsFile> file = store_.weights_file(version, true);
  if (!file) {
    const bool is_damaged = damage().versions().contains(version);
    return Error{ErrorKind::kNotFound, text("version ", version, " of the model is ",
                                            is_damaged ? "damaged: it fails its checksum" : "not kept")};
  }
  if (is_packed) {
    const JobPackage& package = RP_TRY(assets())->package;
    const NamedTensors weights = RP_TRY(weights_in(*file->bytes, package.layout));
    const auto packed = std::make_shared<const Bytes>(
        protocol::encode_packed_weights(weights, package.layout, package.aggregation.download, version));
    file = {packed, std::ssize(*packed), crc32_of(*packed)};
  }
  return cached_weights_[{version, is_packed}] = *file;
}

LocalTraining ServedJob::local_training(const JobAssets& assets, int64_t version) const {
  return local_training_in(job(), assets.package.local, version);
}

void ServedJob::set_token_hash(std::string hash) {
  store_.amend();
  record_.token_hash = std::move(hash);
  database_.write("UPDATE jobs SET token_hash = ? WHERE job = ?", {record_.token_hash, record_.key});
}

Status ServedJob::renew_access(const JobDefinition& given) {
  store_.take_turn();
  const bool has_new_token = !given.token_hash.empty() && given.token_hash != definition_.token_hash;
  if (!has_new_token && given.jwt_keys == definition_.jwt_keys &&
      given.job.masking.unmasker == job().masking.unmasker)
    return {};
  if (has_new_token) set_token_hash(given.token_hash);
  store_.amend();
  const int64_t format = job().format;
  definition_ = given;
  definition_.job = RP_TRY(job_from_tree(tree_of(given.job), {.format = format}));
  write_job_row(database_, record_, definition_);
  return read_keys();
}

void ServedJob::on_stored() {
  if (std::exchange(has_ended_pause_, false)) pause_ = Pause::kNone;
  const JobState stored = state();
  const int64_t progress = stored.version + stored.tasks[TaskState::kAccepted];
  if (std::exchange(stored_progress_, progress) != progress) shortage_.reset();
}

void ServedJob::reload() {
  has_ended_pause_ = false;
  attachments_.clear();
  flare_state_ = {};
  cached_weights_.clear();
  swept_ = {-1, -1};
  store_.reload();
  read_access();
  replan_privacy();
}

void ServedJob::catch_up(const std::optional<std::string>& summary) {
  const int64_t before = store_.amendments();
  store_.catch_up(summary);
  if (store_.amendments() == before) return;
  read_access();
  replan_privacy();
}

std::vector<int64_t> thinned_history(int64_t latest) {
  std::vector<int64_t> versions = {0};
  for (int64_t step = 1; step <= latest; step *= 2) versions.push_back(latest - (latest - step) % (2 * step));
  return versions;
}

void ServedJob::drop_old_versions() {
  // Its settings or its best version may be unknown, and any version may be what is left to save.
  if (damage().to_job()) return;
  const int64_t version = state().version;
  const int64_t last_scored = store_.last_scored_version().value_or(-1);
  if (std::exchange(swept_, {version, last_scored}) == std::pair(version, last_scored)) return;
  std::vector<int64_t> spared = thinned_history(version);
  spared.push_back(store_.best_version().value_or(version));
  spared.push_back(coordinator_.scored_version(state()).value_or(version));
  const int64_t every = job().evaluation.every;
  for (int64_t i = 0; i < kMaxUnscored && !definition_.evaluation_sha256.empty(); ++i) {
    const int64_t due = (version / every - i) * every;
    if (due > last_scored) spared.push_back(due);
  }
  store_.drop_versions(version + 1 - job().federation.keep_versions, spared);
  std::erase_if(cached_weights_,
                [&](const auto& entry) { return !store_.weights_file(entry.first.first, false); });
}

}  // namespace redpoll

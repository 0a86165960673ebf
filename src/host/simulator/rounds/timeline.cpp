#include "host/simulator/rounds/timeline.h"

#include <algorithm>
#include <cmath>

#include "device/update/upload.h"
#include "host/coordinator/private_scores.h"
#include "host/job/baseline_job.h"
#include "host/simulator/devices/components.h"
#include "host/simulator/devices/cost.h"
#include "host/simulator/rounds/secrets.h"

namespace redpoll {
namespace {

// Other devices take the client slots of those that fail, but a round must not go on for ever, nor through
// the whole of a large fleet. It gives up after so many failures for each slot.
constexpr int64_t kRefusalsPerSlot = 2;
constexpr int64_t kDeclinesPerSlot = 1000;
constexpr int64_t kLossesPerSlot = 100;
constexpr int64_t kMinSlots = 50;
constexpr int kMaxWaitsForDevices = 1000;

// The simulator ends the job itself, after its checkpoint, so that a finished run can be given more rounds.
// It also closes the rounds of a Poisson sample or a selection, which have no set size.
FederationSettings settings_for(const Job& job) {
  FederationSettings settings = job.federation;
  settings.rounds = std::numeric_limits<int64_t>::max();
  if (job.privacy.sampling == Sampling::kPoisson)
    settings.concurrency = settings.updates_per_round = settings.min_updates = kMaxUpdates;
  if (job.strategy.has("select")) settings.concurrency = settings.updates_per_round = kMaxUpdates;
  if (job.simulation.baseline != Baseline::kNone)
    settings.concurrency = settings.updates_per_round = baseline_tasks(job);
  return settings;
}

Aggregation without_end(Aggregation aggregation) {
  if (aggregation.privacy) aggregation.privacy->rounds = std::numeric_limits<int64_t>::max();
  return aggregation;
}

Duration at_most_a_year(double seconds) {
  return Duration(std::llround(1000 * std::clamp(seconds, 1e-3, 366 * 86'400.0)));
}

}  // namespace

Timeline::Timeline(const Setup& setup, double flops_per_example)
    : setup_(setup),
      settings_(settings_for(setup.job)),
      coordinator_(settings_, setup.job.privacy.is_on ? setup.job.evaluation : EvaluationSettings(),
                   setup.layout, without_end(setup.aggregation)),
      store_(weights_of(*setup.model, setup.layout), setup.aggregation.summed, settings_,
             setup.aggregation.groups, setup.job.privacy.is_on && !samples()),
      key_(static_cast<uint64_t>(setup.job.seed)),
      flops_per_example_(flops_per_example),
      download_bytes_(download_bytes(setup)),
      upload_bytes_(upload_bytes(setup)) {
  if (setup.aggregation.offers_changes) downloads_ = {RowVersions(setup.layout, 0)};
  begin_round();
}

void Timeline::begin_round() {
  const Aggregation& aggregation = setup_.aggregation;
  const int64_t version = store_.state().version;
  if (samples())
    sample_ = poisson_sample(setup_.fleet.size + setup_.canaries.count, aggregation.privacy->sampling_rate,
                             secret_for(setup_, "sample", version));
  invitations_.clear();
  offered_ = store_.weights();
  if (aggregation.download == Compression::kNone) return;
  const Bytes packed = pack_weights(*offered_, setup_.layout, aggregation.download, version);
  if (packed.empty()) return;
  NamedTensors weights = *offered_;
  unpack_weights(packed, setup_.layout, aggregation.download, weights).value();
  offered_ = std::make_shared<const NamedTensors>(std::move(weights));
}

// A device that is drawn but cannot come is not replaced, or one device's data could change who else is in.
void Timeline::plan_devices(const std::vector<int64_t>& devices, Planning& planning) {
  for (const int64_t device : devices) check_in(device, planning);
  while (!pending_.empty()) {
    now_ = std::max(now_, pending_.begin()->first.first);
    answer(planning);
  }
}

RoundPlan Timeline::plan_round(const TaskOutcomes& known) {
  store_.mark();
  answered_.clear();
  began_ = now_;
  uploads_before_ = uploads_;
  const auto version = static_cast<uint64_t>(store_.state().version);
  Planning planning{.known = known,
                    .arrivals = LazyShuffle(setup_.fleet.size, key_.with("arrivals").with(version))};
  if (has_set_devices()) {
    plan_devices(sample_, planning);
    if (samples() && now_ == began_) now_ += settings_.deadline;
    for (const auto& [time, devices] : invitations_) {
      now_ = std::max(now_, time);
      plan_devices(devices, planning);
    }
    planning.plan.can_close = samples() || coordinator_.closing_time(store_.state());
    return std::move(planning.plan);
  }
  while (!coordinator_.can_close(store_.state(), now_)) {
    if (send_next_canary(planning)) continue;
    if (!pending_.empty() && pending_.begin()->first.first <= now_) {
      answer(planning);
      continue;
    }
    const Duration patience = settings_.give_up_after;
    planning.plan.has_given_up = patience > Duration(0) && now_ >= store_.state().last_progress + patience;
    if (planning.plan.has_given_up) return std::move(planning.plan);
    fill_slots(planning);
    const std::optional<Time> next = next_event(planning);
    if (!next) return std::move(planning.plan);
    now_ = *next;
  }
  planning.plan.can_close = true;
  return std::move(planning.plan);
}

void Timeline::rewind() {
  store_.rewind();
  for (PendingTasks::node_type& node : answered_) pending_.insert(std::move(node));
  answered_.clear();
  const int64_t first_new = store_.state().next_task_id();
  std::erase_if(pending_, [&](const auto& entry) { return entry.first.second >= first_new; });
  index_busy();
  now_ = began_;
  uploads_ = uploads_before_;
}

Status Timeline::close(RoundPlan& plan, const ServerHook* step) {
  // Masks would only be added and taken away again, so the sums are made without them.
  const std::vector<int64_t> no_masks;
  RoundSecrets secrets{.masks = &no_masks};
  if (setup_.job.privacy.is_on) secrets.noise_seed = secret_for(setup_, "noise", store_.state().version);
  Decision decision = coordinator_.decide(
      store_, Tick{.must_close = has_set_devices(), .secrets = secrets, .step = step}, now_);
  if (decision.reply.verdict == Verdict::kFailed) return invalid(decision.changes.state.failure);
  RP_CHECK(decision.reply.verdict == Verdict::kAdvanced);
  plan.noisy_score = decision.changes.noisy_score;
  // The coordinator does not know which round is the last.
  if (!plan.noisy_score)
    plan.noisy_score =
        end_score_window(setup_.aggregation, setup_.job.evaluation, setup_.rounds(), decision.changes.state);
  plan.uploads = uploads_ - uploads_before_;
  for (const int64_t device : plan.started)
    plan.bytes_down += download_bytes_ - (downloads_ ? downloads_->fetch(device) : 0);
  const std::shared_ptr<const NamedTensors> before = store_.weights();
  store_.apply(decision.changes).value();
  if (downloads_) downloads_->rows.advance(*before, *store_.weights(), decision.changes.closing->changed);
  std::ranges::copy(decision.changes.notices, std::back_inserter(plan.notices));
  answered_.clear();
  begin_round();
  return {};
}

std::vector<int64_t> Timeline::devices_at_hand() {
  const bool may_be_barred = !settings_.device_reuse || settings_.min_gap > Duration(0) ||
                             !setup_.profiles.is_default() || !invitations_.empty();
  std::vector<int64_t> devices;
  for (int tries = 0; devices.empty() && tries < kMaxWaitsForDevices; ++tries) {
    Time soonest = Time::max();
    for (int64_t device = 0; device < setup_.fleet.size; ++device) {
      const std::string id = setup_.fleet.id_of(device);
      Time from = setup_.profiles.window_of(device, id, now_).from;
      if (from <= now_ && may_be_barred) {
        const Reply reply = coordinator_.decide(store_, CheckIn{id}, now_).reply;
        if (reply.verdict != Verdict::kTask)
          from = reply.verdict == Verdict::kTooSoon ? reply.not_before : Time::max();
      }
      if (from <= now_) devices.push_back(device);
      soonest = std::min(soonest, from);
    }
    if (soonest == Time::max()) break;
    now_ = std::max(now_, soonest);
  }
  return devices;
}

std::function<RowSelection(int64_t)> Timeline::rows_differing_from(int64_t version) const {
  if (!setup_.job.compression.sparse_rows) return {};
  return [this, version](int64_t other) {
    const bool is_exact = setup_.aggregation.download == Compression::kNone;
    return is_exact ? store_.recent_versions().rows_between(version, other) : RowSelection();
  };
}

void Timeline::finish() { send(Control::kFinish); }

void Timeline::restore(Content content) {
  store_.restore(std::move(content.store));
  pending_ = std::move(content.pending_tasks);
  index_busy();
  now_ = content.now;
  uploads_ = content.uploads;
  if (downloads_)
    downloads_ =
        std::move(content.downloads).value_or(Downloads{RowVersions(setup_.layout, store_.state().version)});
  begin_round();
}

void Timeline::index_busy() {
  busy_.clear();
  for (const auto& [due, pending] : pending_) busy_.insert(pending.key.device);
}

Duration Timeline::time_of_task(const DeviceClass& device_class, int64_t examples) const {
  constexpr double kBytesPerMegabit = 1e6 / 8;
  const double flops = flops_per_example_ * static_cast<double>(examples) * epochs_of(setup_, examples);
  const double transfer = static_cast<double>(download_bytes_) / device_class.download_mbps +
                          static_cast<double>(upload_bytes_) / device_class.upload_mbps;
  return device_class.delay +
         at_most_a_year(transfer / kBytesPerMegabit + flops / (1e9 * device_class.gflops));
}

Decision Timeline::send(const Event& event) {
  Decision decision = coordinator_.decide(store_, event, now_);
  store_.apply(decision.changes).value();
  return decision;
}

bool Timeline::takes_more(const Planning& planning) const {
  const int64_t slots = std::max(settings_.updates_per_round, kMinSlots);
  return planning.plan.refused < kRefusalsPerSlot * slots &&
         planning.plan.declined < kDeclinesPerSlot * slots &&
         planning.lost_in_a_row < kLossesPerSlot * kMinSlots + kRefusalsPerSlot * settings_.concurrency &&
         coordinator_.free_slots(store_.state()) > 0;
}

// Each version has its own order of arrival. Devices that cannot come at once wait for their time.
void Timeline::fill_slots(Planning& planning) {
  while (takes_more(planning)) {
    if (planning.arrivals.remaining() > 0) {
      check_in(planning.arrivals.next(), planning);
    } else if (!planning.waiting.empty() && planning.waiting.top().first <= now_) {
      const int64_t device = planning.waiting.top().second;
      planning.waiting.pop();
      check_in(device, planning);
    } else {
      return;
    }
  }
}

void Timeline::check_in(int64_t device, Planning& planning) {
  if (setup_.is_canary(device)) return send_canary(device, planning);
  if (busy_.contains(device)) return;
  const std::string id = setup_.fleet.id_of(device);
  const Window window = setup_.profiles.window_of(device, id, now_);
  if (window.from > now_) return planning.waiting.emplace(window.from, device);
  const DeviceClass& device_class = setup_.profiles.class_of(device, id);
  const Reply reply = send(CheckIn{id, false, device_class.name}).reply;
  if (reply.verdict == Verdict::kTask) {
    start_task(device, *reply.task, device_class, window.until);
    planning.plan.started.push_back(device);
  }
  if (reply.verdict == Verdict::kTooSoon) planning.waiting.emplace(reply.not_before, device);
}

// Every canary asks in every round, until enough are in it. Only the coordinator's limits keep one out.
bool Timeline::send_next_canary(Planning& planning) {
  const Canaries& canaries = setup_.canaries;
  if (planning.canaries_asked == canaries.count || planning.canaries_in == canaries.per_round ||
      !takes_more(planning))
    return false;
  send_canary(setup_.fleet.size + planning.canaries_asked++, planning);
  return true;
}

void Timeline::send_canary(int64_t device, Planning& planning) {
  const Reply reply = send(CheckIn{setup_.fleet.id_of(device)}).reply;
  if (reply.verdict != Verdict::kTask) return;
  const PendingTask pending{.key = {device, reply.task->version}, .start = offered_};
  const auto known = planning.known.find(pending.key);
  ++planning.canaries_in;
  ++uploads_;
  upload(pending, *reply.task,
         known != planning.known.end() ? known->second : TaskOutcome{.examples = kMaxExamples}, planning);
}

void Timeline::start_task(int64_t device, const TaskRow& task, const DeviceClass& device_class, Time leaves) {
  PendingTask pending{.key = {device, task.version},
                      .examples = setup_.task_data(device, task.version)->size()};
  Random random(key_.with("fate").with(task.device).with(static_cast<uint64_t>(task.id)));
  // A private run's times and counts are published, and so may not depend on what a device holds.
  const int64_t timed = setup_.job.privacy.is_on ? setup_.sizes.back() : pending.examples;
  pending.examples = std::max<int64_t>(1, pending.examples);
  const std::chrono::duration<double> usual = time_of_task(device_class, timed);
  Time due = now_ + at_most_a_year(usual.count() * std::exp(device_class.variation * random.normal()));
  if (batch_count(timed, setup_.local.batching) == 0) {
    due = now_ + std::max(device_class.delay, Duration(1));
    // Components may make do with fewer examples, which is known only once they have run.
    if (timed == 0 || !runs_components(setup_)) pending.answer = PendingTask::kDecline;
  }
  if (setup_.profiles.is_default()) {
    due = std::min(due, task.deadline);
  } else if (random.uniform() < device_class.dropout || std::min(due, leaves) >= task.deadline) {
    pending.answer = PendingTask::kSilence;
    due = task.deadline;
  } else if (due > leaves) {
    pending.answer = PendingTask::kGiveBack;
    due = leaves;
  }
  if (pending.answer == PendingTask::kUpload) pending.start = offered_;
  pending_.emplace(std::pair(due, task.id), std::move(pending));
  busy_.insert(device);
}

void Timeline::answer(Planning& planning) {
  const PendingTasks::node_type& node = answered_.emplace_back(pending_.extract(pending_.begin()));
  const PendingTask& pending = node.mapped();
  busy_.erase(pending.key.device);
  uploads_ += pending.answer == PendingTask::kUpload ? 1 : 0;
  // One that has failed on this version by its own data would only do so again.
  const auto known = planning.known.find(pending.key);
  const TaskOutcome& outcome =
      known != planning.known.end() ? known->second : TaskOutcome{.examples = pending.examples};
  const bool has_failed = pending.answer == PendingTask::kDecline || outcome.kind != TaskOutcome::kSummed;
  if (!has_failed || pending.key.version != store_.state().version)
    planning.waiting.emplace(now_, pending.key.device);

  const std::optional<TaskRow> task = store_.task(node.key().second);
  if (!task || task->state != TaskState::kOpen) return;
  if (pending.answer == PendingTask::kUpload) return upload(pending, *task, outcome, planning);
  if (pending.answer == PendingTask::kSilence) {
    // Those with the same deadline expire with it.
    const int64_t expired = std::ssize(send(Tick{.may_close = false}).changes.tasks);
    planning.plan.lost += expired;
    planning.lost_in_a_row += expired;
    return;
  }
  const bool gives_back = pending.answer == PendingTask::kGiveBack;
  send(Decline{task->device, task->id, gives_back});
  ++(gives_back ? planning.plan.lost : planning.plan.declined);
  planning.lost_in_a_row += gives_back ? 1 : 0;
}

void Timeline::upload(const PendingTask& pending, const TaskRow& task, const TaskOutcome& outcome,
                      Planning& planning) {
  RoundPlan& plan = planning.plan;
  const UpdateFault& fault = outcome.fault;
  const auto account = [&] { return text("on ", quote(task.device), ", ", fault.detail); };
  if (outcome.kind == TaskOutcome::kSummed) {
    // The coordinator weighs the update by its count alone; the workers sum its numbers.
    const Update outline{.examples = outcome.examples, .has_loss = false};
    const Decision decision =
        send(Upload{.device = task.device, .task = task.id, .update = &outline, .is_summed_apart = true});
    RP_CHECK(decision.changes.addition.has_value());
    plan.updates.push_back({.key = pending.key,
                            .task = task,
                            .start = pending.start,
                            .examples = outcome.examples,
                            .weight = decision.changes.addition->weight,
                            .group = decision.changes.addition->group});
    std::ranges::copy(decision.changes.notices, std::back_inserter(plan.notices));
    planning.lost_in_a_row = 0;
  } else if (outcome.kind == TaskOutcome::kRefused) {
    send(Upload{.device = task.device, .task = task.id, .fault = fault, .size = outcome.size});
    ++plan.refused;
    if (fault.kind == FaultKind::kOutlier) {
      plan.notices.push_back({name_of(TaskState::kOutlier), task.device, fault.detail});
    } else if (plan.first_refusal.empty()) {
      plan.first_refusal = account();
      plan.has_diverged = fault.kind == FaultKind::kNotFinite;
    }
  } else {
    send(Decline{.device = task.device, .task = task.id});
    --uploads_;
    ++plan.declined;
    if (plan.first_decline.empty() && !fault.detail.empty()) plan.first_decline = account();
  }
}

std::optional<Time> Timeline::next_event(const Planning& planning) const {
  const JobState state = store_.state();
  std::optional<Time> next;
  const auto consider = [&](Time time) { next = time > now_ ? std::min(next.value_or(time), time) : next; };
  if (!pending_.empty()) consider(pending_.begin()->first.first);
  if (!planning.waiting.empty() && takes_more(planning)) consider(planning.waiting.top().first);
  if (const std::optional<Time> closing = coordinator_.closing_time(state)) consider(*closing);
  if (next) consider(state.last_progress + settings_.give_up_after);
  return next;
}

}  // namespace redpoll

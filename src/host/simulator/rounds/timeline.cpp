#include "host/simulator/rounds/timeline.h"

#include <algorithm>
#include <cmath>

#include "device/update/upload.h"
#include "host/simulator/devices/cost.h"
#include "host/simulator/rounds/secrets.h"

namespace redpoll {
namespace {

// Other devices take the places of those that fail, but a round does not go on for ever, nor through a whole
// large fleet.
constexpr int64_t kRefusalsPerPlace = 2;
constexpr int64_t kDeclinesPerPlace = 1000;
constexpr int64_t kLossesPerPlace = 100;
constexpr int64_t kLeastPlaces = 50;

// The simulator ends the job itself, after its checkpoint, so that a finished run can be given more rounds.
// It also closes the rounds of a Poisson sample, which have no set size.
FederationSettings settings_for(const Job& job) {
  FederationSettings settings = job.federation;
  settings.rounds = std::numeric_limits<int64_t>::max();
  if (job.privacy.sampling == Sampling::kPoisson)
    settings.concurrency = settings.updates_per_round = settings.min_updates = kMaxUpdates;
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
      coordinator_(settings_, {}, setup.layout, without_end(setup.aggregation)),
      store_(weights_of(*setup.model, setup.layout), setup.aggregation.summed, settings_,
             setup.aggregation.groups, setup.job.privacy.is_on && !samples()),
      key_(static_cast<uint64_t>(setup.job.seed)),
      flops_per_example_(flops_per_example),
      download_bytes_(download_bytes(setup)),
      upload_bytes_(upload_bytes(setup)) {
  begin_round();
}

void Timeline::begin_round() {
  const Aggregation& aggregation = setup_.aggregation;
  const int64_t version = store_.state().version;
  if (samples())
    sample_ = poisson_sample(setup_.fleet.size, aggregation.privacy->sampling_rate,
                             secret_for(setup_, "sample", version));
  offered_ = store_.weights();
  if (aggregation.download == Compression::kNone) return;
  const Bytes packed = pack_weights(*offered_, setup_.layout, aggregation.download, version);
  if (packed.empty()) return;
  NamedTensors weights = *offered_;
  unpack_weights(packed, setup_.layout, aggregation.download, weights).value();
  offered_ = std::make_shared<const NamedTensors>(std::move(weights));
}

// A device that is drawn but cannot come is not replaced, or one device's data could change who else is in.
void Timeline::play_sample(Play& play) {
  for (const int64_t device : sample_) check_in(device, play);
  while (!prospects_.empty()) {
    now_ = std::max(now_, prospects_.begin()->first.first);
    answer(play);
  }
  if (now_ == began_) now_ += settings_.deadline;
}

RoundPlan Timeline::play(const Surprises& surprises) {
  store_.mark();
  answered_.clear();
  began_ = now_;
  uploads_before_ = uploads_;
  const auto version = static_cast<uint64_t>(store_.state().version);
  Play play{surprises, LazyShuffle(setup_.fleet.size, key_.with("arrivals").with(version))};
  if (samples()) play_sample(play);
  while (!samples() && !coordinator_.can_close(store_.state(), now_)) {
    if (!prospects_.empty() && prospects_.begin()->first.first <= now_) {
      answer(play);
      continue;
    }
    const Duration patience = settings_.give_up_after;
    play.plan.has_given_up = patience > Duration(0) && now_ >= store_.state().last_progress + patience;
    if (play.plan.has_given_up) return std::move(play.plan);
    fill_places(play);
    const std::optional<Time> next = next_event(play);
    if (!next) return std::move(play.plan);
    now_ = *next;
  }
  play.plan.can_close = true;
  return std::move(play.plan);
}

void Timeline::rewind() {
  store_.rewind();
  for (Prospects::node_type& node : answered_) prospects_.insert(std::move(node));
  answered_.clear();
  const int64_t first_new = store_.state().next_task_id();
  std::erase_if(prospects_, [&](const auto& entry) { return entry.first.second >= first_new; });
  index_busy();
  now_ = began_;
  uploads_ = uploads_before_;
}

void Timeline::close(RoundPlan& plan) {
  // Masks would only be added and taken away again, so the sums are made without them.
  const std::vector<int64_t> no_masks;
  RoundSecrets secrets{.masks = &no_masks};
  if (setup_.job.privacy.is_on) secrets.noise_seed = secret_for(setup_, "noise", store_.state().version);
  const Decision decision = send(Tick{.must_close = samples(), .secrets = secrets});
  RP_CHECK(decision.reply.verdict == Verdict::kAdvanced);
  std::ranges::copy(decision.changes.notices, std::back_inserter(plan.notices));
  answered_.clear();
  begin_round();
}

void Timeline::finish() { send(Control::kFinish); }

void Timeline::restore(Content content) {
  store_.restore(std::move(content.store));
  prospects_ = std::move(content.prospects);
  index_busy();
  now_ = content.now;
  uploads_ = content.uploads;
  begin_round();
}

void Timeline::index_busy() {
  busy_.clear();
  for (const auto& [due, prospect] : prospects_) busy_.insert(prospect.turn.first);
}

Duration Timeline::time_of_task(const DeviceClass& traits, int64_t examples) const {
  constexpr double kBytesPerMegabit = 1e6 / 8;
  const double flops =
      flops_per_example_ * static_cast<double>(examples) * static_cast<double>(setup_.local.epochs);
  const double transfer = static_cast<double>(download_bytes_) / traits.download_mbps +
                          static_cast<double>(upload_bytes_) / traits.upload_mbps;
  return traits.delay + at_most_a_year(transfer / kBytesPerMegabit + flops / (1e9 * traits.gflops));
}

Decision Timeline::send(const Event& event) {
  Decision decision = coordinator_.decide(store_, event, now_);
  store_.apply(decision.changes).value();
  return decision;
}

bool Timeline::takes_more(const Play& play) const {
  const int64_t places = std::max(settings_.updates_per_round, kLeastPlaces);
  return play.plan.refused < kRefusalsPerPlace * places && play.plan.declined < kDeclinesPerPlace * places &&
         play.lost_in_a_row < kLossesPerPlace * kLeastPlaces + kRefusalsPerPlace * settings_.concurrency &&
         coordinator_.free_places(store_.state()) > 0;
}

// Each version has its own order of arrival. Devices that cannot come at once wait for their time.
void Timeline::fill_places(Play& play) {
  while (takes_more(play)) {
    if (play.arrivals.remaining() > 0) {
      check_in(play.arrivals.next(), play);
    } else if (!play.waiting.empty() && play.waiting.top().first <= now_) {
      const int64_t device = play.waiting.top().second;
      play.waiting.pop();
      check_in(device, play);
    } else {
      return;
    }
  }
}

void Timeline::check_in(int64_t device, Play& play) {
  if (busy_.contains(device)) return;
  const std::string id = setup_.fleet.id_of(device);
  const Window window = setup_.profiles.window_of(device, id, now_);
  if (window.from > now_) return play.waiting.emplace(window.from, device);
  const DeviceClass& traits = setup_.profiles.traits_of(device, id);
  const Reply reply = send(CheckIn{id, false, traits.name}).reply;
  if (reply.verdict == Verdict::kTask) start_task(device, *reply.task, traits, window.until);
  if (reply.verdict == Verdict::kTooSoon) play.waiting.emplace(reply.not_before, device);
}

void Timeline::start_task(int64_t device, const TaskRow& task, const DeviceClass& traits, Time leaves) {
  Prospect prospect{{device, task.version}, Prospect::kUpload, setup_.fleet.data_of(device)->size()};
  Random random(key_.with("fate").with(task.device).with(static_cast<uint64_t>(task.id)));
  // A private run's times and counts are published, and so may not depend on what a device holds.
  const int64_t timed = setup_.job.privacy.is_on ? setup_.sizes.back() : prospect.examples;
  prospect.examples = std::max<int64_t>(1, prospect.examples);
  const std::chrono::duration<double> usual = time_of_task(traits, timed);
  Time due = now_ + at_most_a_year(usual.count() * std::exp(traits.variation * random.normal()));
  if (batch_count(timed, setup_.local.batching) == 0) {
    prospect.fate = Prospect::kDecline;
    due = now_ + std::max(traits.delay, Duration(1));
  }
  if (setup_.profiles.is_default()) {
    due = std::min(due, task.deadline);
  } else if (random.uniform() < traits.dropout || std::min(due, leaves) >= task.deadline) {
    prospect.fate = Prospect::kSilence;
    due = task.deadline;
  } else if (due > leaves) {
    prospect.fate = Prospect::kGiveBack;
    due = leaves;
  }
  if (prospect.fate == Prospect::kUpload) prospect.start = offered_;
  prospects_.emplace(std::pair(due, task.id), std::move(prospect));
  busy_.insert(device);
}

void Timeline::answer(Play& play) {
  const Prospects::node_type& node = answered_.emplace_back(prospects_.extract(prospects_.begin()));
  const Prospect& prospect = node.mapped();
  busy_.erase(prospect.turn.first);
  uploads_ += prospect.fate == Prospect::kUpload ? 1 : 0;
  // One that has failed on this version by its own data would only do so again.
  const bool has_failed = prospect.fate == Prospect::kDecline || play.surprises.contains(prospect.turn);
  if (!has_failed || prospect.turn.second != store_.state().version)
    play.waiting.emplace(now_, prospect.turn.first);

  const std::optional<TaskRow> task = store_.task(node.key().second);
  if (!task || task->state != TaskState::kOpen) return;
  if (prospect.fate == Prospect::kUpload) return upload(prospect, *task, play);
  if (prospect.fate == Prospect::kSilence) {
    // Those with the same deadline expire with it.
    const int64_t expired = std::ssize(send(Tick{.may_close = false}).changes.tasks);
    play.plan.lost += expired;
    play.lost_in_a_row += expired;
    return;
  }
  const bool gives_back = prospect.fate == Prospect::kGiveBack;
  send(Decline{task->device, task->id, gives_back});
  ++(gives_back ? play.plan.lost : play.plan.declined);
  play.lost_in_a_row += gives_back ? 1 : 0;
}

void Timeline::upload(const Prospect& prospect, const TaskRow& task, Play& play) {
  RoundPlan& plan = play.plan;
  const auto surprise = play.surprises.find(prospect.turn);
  if (surprise == play.surprises.end()) {
    const Update outline{.examples = prospect.examples, .has_loss = false};
    const Decision decision = send(Upload{task.device, task.id, &outline, std::nullopt, true});
    RP_CHECK(decision.changes.addition.has_value());
    plan.updates.push_back({prospect.turn, task, prospect.start, prospect.examples,
                            decision.changes.addition->weight, decision.changes.addition->group});
    std::ranges::copy(decision.changes.notices, std::back_inserter(plan.notices));
    play.lost_in_a_row = 0;
  } else if (const std::optional<UpdateFault>& fault = surprise->second.fault) {
    send(Upload{.device = task.device, .task = task.id, .fault = fault, .size = surprise->second.size});
    ++plan.refused;
    if (fault->kind == FaultKind::kOutlier) {
      plan.notices.push_back({name_of(TaskState::kOutlier), task.device, fault->detail});
    } else if (plan.first_refusal.empty()) {
      plan.first_refusal = text("on ", quote(task.device), ", ", fault->detail);
      plan.has_diverged = fault->kind == FaultKind::kNotFinite;
    }
  } else {
    send(Decline{task.device, task.id});
    --uploads_;
    ++plan.declined;
  }
}

std::optional<Time> Timeline::next_event(const Play& play) const {
  const JobState state = store_.state();
  std::optional<Time> next;
  const auto consider = [&](Time time) { next = time > now_ ? std::min(next.value_or(time), time) : next; };
  if (!prospects_.empty()) consider(prospects_.begin()->first.first);
  if (!play.waiting.empty() && takes_more(play)) consider(play.waiting.top().first);
  if (const std::optional<Time> closing = coordinator_.closing_time(state)) consider(*closing);
  if (next) consider(state.last_progress + settings_.give_up_after);
  return next;
}

}  // namespace redpoll

#include "host/simulator/rounds/rounds.h"

#include <algorithm>
#include <cmath>

#include "device/algorithms/prepare_update.h"
#include "device/update/bounded_score.h"
#include "device/update/sparse_rows.h"
#include "host/job/schedule.h"
#include "host/simulator/devices/cost.h"
#include "host/simulator/devices/faults.h"
#include "host/simulator/rounds/scoring.h"
#include "host/simulator/rounds/selection.h"

namespace redpoll {
namespace {

// Computes and sums one round's updates, over however many plans the round needs. Each worker adds its
// updates to a sum of its own. Those are integers, so who takes which does not matter.
class RoundWork {
 public:
  RoundWork(const Setup& setup, Workers& workers, DeviceStates& devices, const Timeline& timeline,
            bool& keeps_updates)
      : setup_(setup),
        workers_(workers),
        devices_(devices),
        timeline_(timeline),
        keeps_updates_(keeps_updates),
        state_(timeline.store().state()),
        weights_(timeline.store().weights()),
        terms_(setup.aggregation.terms_in(state_)) {
    // Canaries have a sum of their own, after that of their job's only group.
    const auto sums = static_cast<size_t>(setup.canaries.count > 0 ? 2 : setup.aggregation.groups);
    for (Worker& worker : workers.all()) worker.sums.resize(sums);
  }
  RoundWork(const RoundWork&) = delete;
  RoundWork& operator=(const RoundWork&) = delete;
  ~RoundWork() { discard_sums(); }

  const TaskOutcomes& outcomes() const { return outcomes_; }

  // Gives whether every task came out as the plan assumed. If not, the round needs a new plan.
  Result<bool> compute(const RoundPlan& plan) {
    if (!can_build_on(plan)) discard_sums();
    std::vector<Chain> chains = chains_for(plan);
    SharedWork work{.run = [&](Worker& worker, size_t item) { return run(worker, chains[item]); },
                    .transfer_result = [&](size_t item, Parcel& parcel) { transfer(chains[item], parcel); }};
    std::ranges::transform(chains, std::back_inserter(work.costs), cost_of);
    RP_TRY(workers_.share(work));
    RP_TRY(gather_own_tensors(chains));
    bool is_as_planned = true;
    for (Chain& chain : chains) {
      for (size_t i = 0; i < chain.updates.size(); ++i) {
        const Contribution& planned = *chain.updates[i];
        const TaskOutcome& outcome = outcomes_[planned.key] = chain.outcomes[i];
        if (outcome.kind == TaskOutcome::kSummed) summed_[planned.key] = {planned.weight, planned.group};
        is_as_planned &= outcome.kind == TaskOutcome::kSummed && outcome.examples == planned.examples;
      }
      for (size_t i = 0; i < chain.singles.size(); ++i)
        singles_[chain.updates[i]->key] = std::move(chain.singles[i]);
    }
    return is_as_planned;
  }

  std::optional<double> mean_loss(const RoundPlan& plan) const {
    RoundTally tally;
    LargestLoss largest;
    for (const Contribution& update : plan.updates) {
      const TaskOutcome& outcome = outcomes_.at(update.key);
      if (outcome.has_loss) largest.add(update.examples, outcome.loss, tally);
    }
    largest.settle(tally);
    if (tally.examples == 0) return std::nullopt;
    return tally.loss_sum / static_cast<double>(tally.examples);
  }

  // An upload that came too late was never computed. It counts as the mean of the others, as does one that
  // was refused.
  int64_t bytes_up(const RoundPlan& plan) const {
    const int64_t count = std::ssize(plan.updates);
    if (count == 0) return plan.uploads * upload_bytes(setup_);
    int64_t bytes = 0;
    for (const Contribution& update : plan.updates) bytes += outcomes_.at(update.key).bytes;
    return bytes + bytes / count * (plan.uploads - count);
  }

  // A round that has not kept them computes them again, and later rounds keep them.
  Result<std::vector<SingleUpdate>> single_updates(const RoundPlan& plan) {
    if (terms_.is_private)
      return invalid("under [privacy] a strategy sees only the noisy mean, and no single update");
    if (terms_.is_masked())
      return invalid("under [masking] a strategy sees only the mean, and no single update");
    if (!std::exchange(keeps_updates_, true)) {
      discard_sums();
      if (!RP_TRY(compute(plan))) return invalid("a task came out otherwise when it was done again");
    }
    std::vector<SingleUpdate> updates;
    updates.reserve(plan.updates.size());
    for (const Contribution& update : plan.updates) updates.push_back(std::move(singles_.at(update.key)));
    return updates;
  }

  Status give_sums(const RoundPlan& plan, MemoryStore& store) {
    std::vector<UpdateSum>& totals = workers_.all()[0].sums;
    for (size_t group = 0; group < totals.size(); ++group) {
      if (totals[group].size() == 0) totals[group] = empty_sum(setup_.aggregation.summed);
      for (const Worker& worker : workers_.all().subspan(1)) {
        if (worker.sums[group].updates > 0) merge(totals[group], worker.sums[group]);
      }
      RP_TRY(workers_.ranks().add(totals[group]));
    }
    for (size_t group = 0; group < totals.size(); ++group)
      store.add(totals[group], group % static_cast<size_t>(setup_.aggregation.groups));
    if (setup_.aggregation.screens_updates()) {
      for (const Contribution& update : plan.updates)
        store.add(update.task.device, outcomes_.at(update.key).size, update.weight);
    }
    return {};
  }

  // After `give_sums`.
  UpdateSum sum_without_canaries() const {
    return setup_.canaries.count > 0 ? workers_.all()[0].sums[0] : UpdateSum();
  }

  // Once the round has closed.
  void keep_own_tensors() { devices_.own->keep(std::exchange(next_own_, {})); }

 private:
  using ResultsByVersion = std::map<int64_t, TrainingResult>;

  // One device's tasks in this round. They run in order on one thread, since each starts from the tensors
  // that the one before left.
  struct Chain {
    std::vector<const Contribution*> updates;
    std::vector<TaskOutcome> outcomes;  // one for each of the updates
    std::vector<SingleUpdate> singles;  // likewise, if they are kept
    bool changes_own = false;
    std::optional<OwnTensors::Held> own;      // what they left, on the rank that ran them
    ResultsByVersion* app_results = nullptr;  // null without an app
  };

  static int64_t cost_of(const Chain& chain) {
    return chain.updates[0]->examples * std::ssize(chain.updates);
  }

  static void transfer(Chain& chain, Parcel& parcel) {
    chain.outcomes.resize(chain.updates.size());
    for (TaskOutcome& outcome : chain.outcomes) {
      parcel.transfer(outcome.kind, outcome.examples, outcome.has_loss, outcome.loss, outcome.fault.kind,
                      outcome.fault.detail, outcome.size.examples, outcome.size.sketch, outcome.size.norms,
                      outcome.bytes);
    }
    parcel.transfer(chain.changes_own);
  }

  Status gather_own_tensors(std::vector<Chain>& chains) {
    if (std::ranges::none_of(chains, &Chain::changes_own)) return {};
    OwnTensors::ByDevice changed;
    for (Chain& chain : chains) {
      if (chain.own) changed[chain.updates[0]->key.device] = std::move(*chain.own);
    }
    RP_TRY(devices_.own->spread(workers_.ranks(), changed));
    next_own_.merge(changed);
    return {};
  }

  // Whether the plan has all that is summed, with the same weights. Nothing can be taken out of a sum again,
  // as it holds maxima too.
  bool can_build_on(const RoundPlan& plan) const {
    const auto is_summed = [&](const Contribution& update) {
      const auto found = summed_.find(update.key);
      return found != summed_.end() && found->second == std::pair(update.weight, update.group);
    };
    return next_own_.empty() && std::ranges::count_if(plan.updates, is_summed) == std::ssize(summed_);
  }

  void discard_sums() {
    for (Worker& worker : workers_.all()) {
      for (UpdateSum& sum : worker.sums) {
        if (sum.updates > 0) clear(sum);
      }
    }
    summed_.clear();
    next_own_.clear();
  }

  std::vector<Chain> chains_for(const RoundPlan& plan) {
    std::map<int64_t, Chain> by_device;
    for (const Contribution& update : plan.updates) {
      if (!summed_.contains(update.key)) by_device[update.key.device].updates.push_back(&update);
    }
    std::vector<Chain> chains;
    for (auto& [device, chain] : by_device) {
      if (setup_.app) chain.app_results = &app_results_[device];
      chains.push_back(std::move(chain));
    }
    // Longest first, so that the threads finish together. Then by version, so that they seldom load another.
    std::ranges::stable_sort(chains, std::greater{}, [](const Chain& chain) {
      return std::pair(cost_of(chain), chain.updates[0]->key.version);
    });
    return chains;
  }

  Status run(Worker& worker, Chain& chain) const {
    const std::shared_ptr<const NamedTensors> before = RP_TRY(devices_.own->of(chain.updates[0]->key.device));
    std::shared_ptr<const NamedTensors> own = before;
    for (const Contribution* planned : chain.updates) {
      DeviceTask task = task_for(setup_, planned->key, planned->start, own);
      task.id = planned->task.id;
      task.task.sends_rows = terms_.takes_rows;
      task.task.rows_differing_from = timeline_.rows_differing_from(planned->key.version);
      if (!task.training && !setup_.is_canary(task.device))
        task.training = setup_.task_data(task.device, task.task.version);
      task.cancelled = workers_.cancelled();
      RP_TRY(train(worker, task, chain.app_results)
                 .within("round ", planned->key.version + 1, ", device ", quote(task.task.device)));
      chain.outcomes.push_back(upload(worker, *planned, task.task.key(), own));
      if (keeps_updates_)
        chain.singles.push_back(single_update(worker.result.update, *planned, chain.outcomes.back()));
    }
    chain.changes_own = own != before;
    if (chain.changes_own) chain.own = RP_TRY(devices_.own->hold(*own));
    return {};
  }

  SingleUpdate single_update(Update& update, const Contribution& planned, const TaskOutcome& outcome) const {
    if (outcome.kind != TaskOutcome::kSummed) return {};
    make_dense(update);
    const UpdateTotals alone{.differences = {update.differences.begin(), update.differences.end()},
                             .values = {update.values.begin(), update.values.end()},
                             .counters = update.counters,
                             .weight = 1};
    return {.device = planned.task.device,
            .examples = outcome.examples,
            .loss = outcome.has_loss ? std::optional(outcome.loss) : std::nullopt,
            .change = changes_in(alone, 1, setup_.layout, *weights_)};
  }

  // Leaves the result in the worker.
  Status train(Worker& worker, const DeviceTask& task, ResultsByVersion* app_results) const {
    TrainingResult& result = worker.result;
    const int64_t version = task.task.version;
    if (setup_.is_canary(task.device)) {
      result = {.update = setup_.canaries.update_of(task.device - setup_.fleet.size, terms_.clip_norm)};
      return {};
    }
    if (app_results != nullptr && app_results->contains(version)) {
      result = app_results->at(version);
      return {};
    }
    const Score score = terms_.scores.is_on()
                            ? RP_TRY(score_on_device(setup_, worker, task, devices_).within("scoring"))
                            : Score();
    if (!devices_.components) {
      RP_TRY(worker.runner.run(task.task, *task.training, {.cancelled = task.cancelled}, result.update));
      result.private_tensors =
          std::isfinite(result.update.loss) ? worker.runner.private_tensors() : NamedTensors();
    } else {
      result = RP_TRY(devices_.components->train(task, worker.runner));
    }
    set_score(result.update, score, terms_.scores);
    if (app_results != nullptr) app_results->emplace(version, result);
    return {};
  }

  // What the device does with the worker's result, and then the server. `own` moves on if it is accepted.
  TaskOutcome upload(Worker& worker, const Contribution& planned, RandomKey key,
                     std::shared_ptr<const NamedTensors>& own) const {
    const Aggregation& aggregation = setup_.aggregation;
    Update& update = worker.result.update;
    if (update.examples == 0)
      return {.kind = TaskOutcome::kDeclined, .fault = {.detail = worker.result.why_declined}};
    // Noted first, since privacy and masking take these out of the update.
    TaskOutcome summed{
        .examples = update.examples, .has_loss = update.has_loss && !terms_.is_private, .loss = update.loss};
    if (is_faulty(setup_.job, planned.key.device) && !setup_.is_canary(planned.key.device))
      corrupt(update, setup_.job.simulation, key);
    NamedTensors next = next_own(std::move(worker.result.private_tensors), own.get());
    const PreparedUpdate prepared =
        prepare_update(update, aggregation.algorithm, terms_, setup_.layout, key, next, *planned.start);
    if (prepared.fault) return {.kind = TaskOutcome::kRefused, .fault = *prepared.fault};
    // A private run's traffic is published, and so may not tell how many rows a device has changed.
    const bool is_sparse = !update.rows.empty() && prepared.packed.empty() && !terms_.is_private;
    summed.bytes = is_sparse ? held_bytes(update) : upload_bytes(setup_);
    const Screening screening = aggregation.screen(planned.task.device, update, *weights_, state_);
    if (screening.fault)
      return {.kind = TaskOutcome::kRefused, .fault = *screening.fault, .size = screening.size};

    aggregation.admit(update, screening, state_);
    UpdateSum& sum = worker.sums[setup_.is_canary(planned.key.device) ? 1 : planned.group];
    if (sum.size() == 0) sum = empty_sum(aggregation.summed);
    accumulate(sum, update, setup_.layout, planned.weight, aggregation.rounding());
    if (!next.empty()) own = std::make_shared<const NamedTensors>(std::move(next));
    summed.size = screening.size;
    return summed;
  }

  // What the task has not changed stays as it was.
  NamedTensors next_own(NamedTensors trained, const NamedTensors* before) const {
    NamedTensors own = before != nullptr ? *before : NamedTensors();
    if (before == nullptr) {
      for (const size_t index : setup_.layout.private_indices)
        own.push_back({setup_.model->state[index].name, setup_.model->state[index].value});
    }
    update_own(own, std::move(trained));
    return own;
  }

  const Setup& setup_;
  Workers& workers_;
  DeviceStates& devices_;
  const Timeline& timeline_;
  bool& keeps_updates_;
  JobState state_;
  std::shared_ptr<const NamedTensors> weights_;
  UploadTerms terms_;
  TaskOutcomes outcomes_;
  // The weight and group of each update that the workers' sums hold.
  std::map<TaskKey, std::pair<double, size_t>> summed_;
  OwnTensors::ByDevice next_own_;
  std::map<TaskKey, SingleUpdate> singles_;
  // An app's components may keep state, so a task must pass through them only once. Their results are kept by
  // device, in case a new plan needs the sums made again.
  std::map<int64_t, ResultsByVersion> app_results_;
};

// Why a round cannot close, and what to change.
Error stalled(int64_t round, const RoundPlan& plan, const Setup& setup) {
  const FederationSettings& federation = setup.job.federation;
  if (plan.has_given_up) {
    return invalid("round ", round, " gave up: no update came for ", duration_text(federation.give_up_after),
                   " of virtual time (federation.give_up_after)");
  }
  if (const auto& privacy = setup.aggregation.privacy;
      privacy && round > 1 && plan.lost + plan.declined + plan.refused == 0) {
    return invalid("round ", round, " has too few devices left: each may be in ", privacy->limits.max_rounds,
                   " rounds, ", privacy->limits.separation,
                   " apart. Raise privacy.max_participations, or lower privacy.min_separation");
  }
  if (!plan.updates.empty()) {
    return invalid("round ", round, " got only ", plan.updates.size(),
                   " updates, but federation.min_updates is ", federation.min_updates,
                   plan.refused > 0 ? text("; ", plan.refused, " more were refused",
                                           plan.first_refusal.empty() ? " as outliers (robustness.outliers)"
                                                                      : ", first " + plan.first_refusal)
                                    : "");
  }
  if (plan.refused > 0 && plan.first_refusal.empty()) {
    return invalid("round ", round, " got no usable update: that of ", quote(plan.notices[0].device),
                   " was refused as an outlier (", plan.notices[0].detail,
                   "). Lower local.learning_rate, or set robustness.outliers to \"accept\"");
  }
  if (plan.refused > 0 && !plan.has_diverged) {
    return invalid("round ", round, " got no usable update: all ", plan.refused, " were refused; first ",
                   plan.first_refusal);
  }
  if (plan.refused > 0) {
    return invalid("round ", round, " got no usable update: training diverged, and all ", plan.refused,
                   " were refused (", plan.first_refusal, "). Lower local.learning_rate, or scale the data");
  }
  if (plan.lost > 0) {
    return invalid("round ", round, " got no update: in ", plan.lost,
                   " tasks, every device dropped out, left, or missed the ",
                   duration_text(federation.deadline),
                   " of federation.deadline. Raise that, or see simulation.fleet");
  }
  if (!plan.first_decline.empty()) {
    return invalid("round ", round, " got no update: all ", plan.declined, " tasks were declined; first ",
                   plan.first_decline);
  }
  if (!federation.device_reuse)
    return invalid("round ", round, " got no update: federation.device_reuse is off, and no device is left");
  return invalid("round ", round, " got no update: none of the ", plan.declined,
                 " devices that were asked has ", what_a_task_needs(setup.local.batching));
}

// The server's step of a job with a strategy, which starts from the state that `select` has left, if any.
ServerHook strategy_step(const Setup& setup, RoundWork& work, const RoundPlan& plan,
                         const std::optional<NamedTensors>& state) {
  ServerHook step = setup.aggregation.algorithm.server_step;
  if (setup.strategy->aggregate)
    step = aggregation_by(*setup.strategy, [&] { return work.single_updates(plan); });
  return [&state, step = std::move(step)](ServerRound& round) {
    if (state) round.kept = *state;
    return step(round);
  };
}

Status close_round(const Setup& setup, RoundWork& work, Timeline& timeline, RoundPlan& plan,
                   const std::optional<NamedTensors>& state) {
  RP_TRY(work.give_sums(plan, timeline.store()));
  const ServerHook step = setup.strategy != nullptr ? strategy_step(setup, work, plan, state) : ServerHook();
  RP_TRY(timeline.close(plan, step ? &step : nullptr));
  work.keep_own_tensors();
  return {};
}

}  // namespace

DeviceTask task_for(const Setup& setup, TaskKey key, std::shared_ptr<const NamedTensors> weights,
                    std::shared_ptr<const NamedTensors> own) {
  const Fleet& fleet = setup.fleet;
  const bool scores = setup.aggregation.terms.scores.is_on() && !setup.is_canary(key.device);
  return {.task = {.seed = static_cast<uint64_t>(setup.job.seed),
                   .device = fleet.id_of(key.device),
                   .version = key.version,
                   .weights = std::move(weights),
                   .local = local_training_in(setup.job, setup.local, key.version),
                   .transform = setup.transform,
                   .own = std::move(own),
                   .never_declines = setup.job.privacy.is_on,
                   .strategy = setup.local.strategy.empty() ? nullptr : &setup.strategy->train},
          .device = key.device,
          // An app's executor may ask for either kind of data in any task.
          .training = setup.app ? fleet.data_of(key.device) : nullptr,
          .held_out = (setup.app || scores) && fleet.held_out_of ? fleet.held_out_of(key.device) : nullptr};
}

Result<RoundOutcome> run_round(const Setup& setup, Workers& workers, Timeline& timeline,
                               DeviceStates& devices, bool& keeps_updates) {
  const int64_t round = timeline.store().state().version + 1;
  std::optional<NamedTensors> state;
  RoundWork work(setup, workers, devices, timeline, keeps_updates);
  for (;;) {
    RoundPlan plan = timeline.plan_round(work.outcomes());
    if (!plan.can_close && setup.job.strategy.has("select")) {
      const Result<bool> has_invited = invite_devices(setup, timeline, state).within("round ", round);
      if (!has_invited.ok() || *has_invited) {
        timeline.rewind();
        RP_TRY(has_invited);
        continue;
      }
    }
    Result<bool> is_as_planned = plan.can_close ? work.compute(plan) : stalled(round, plan, setup);
    if (is_as_planned.ok() && *is_as_planned) {
      const Status closed = close_round(setup, work, timeline, plan, state);
      if (closed.ok()) {
        const std::optional<double> loss = work.mean_loss(plan);
        const int64_t bytes_up = work.bytes_up(plan);
        return RoundOutcome{.plan = std::move(plan),
                            .loss = loss,
                            .bytes_up = bytes_up,
                            .sum_without_canaries = work.sum_without_canaries()};
      }
      is_as_planned = closed.error();
    }
    timeline.rewind();
    RP_TRY(is_as_planned);
  }
}

}  // namespace redpoll

#include "host/simulator/rounds/rounds.h"

#include <algorithm>
#include <cmath>

#include "device/algorithms/prepare_update.h"
#include "device/update/upload.h"
#include "host/job/schedule.h"
#include "host/simulator/devices/faults.h"

namespace redpoll {
namespace {

// Each worker adds its updates to a sum of its own. Those are integers, so who takes which does not matter.
class RoundWork {
 public:
  RoundWork(const Setup& setup, Workers& workers, OwnTensors& own, const Store& store)
      : setup_(setup),
        workers_(workers),
        own_(own),
        state_(store.state()),
        weights_(store.weights()),
        terms_(setup.aggregation.terms_in(state_)) {
    for (Worker& worker : workers.all()) worker.sums.resize(static_cast<size_t>(setup.aggregation.groups));
  }
  RoundWork(const RoundWork&) = delete;
  RoundWork& operator=(const RoundWork&) = delete;
  ~RoundWork() { discard(); }

  // Gives the updates that turn out not to be sound.
  Result<Surprises> compute(const RoundPlan& plan) {
    if (!can_build_on(plan)) discard();
    std::vector<Chain> chains = chains_for(plan);
    SharedWork work{{},
                    [&](Worker& worker, size_t item) { return run(worker, chains[item]); },
                    [&](size_t item, Parcel& parcel) { put_outcome(chains[item], parcel); },
                    [&](size_t item, Parcel& parcel) { take_outcome(chains[item], parcel); }};
    std::ranges::transform(chains, std::back_inserter(work.costs), cost_of);
    RP_TRY(workers_.share(work));
    Surprises surprises;
    for (Chain& chain : chains) {
      surprises.merge(chain.surprises);
      summed_.merge(chain.summed);
      if (chain.own) next_own_[chain.updates[0]->turn.first] = chain.own;
    }
    return surprises;
  }

  std::optional<double> mean_loss(const RoundPlan& plan) const {
    if (terms_.is_private) return std::nullopt;
    RoundTally tally;
    LargestLoss largest;
    for (const Contribution& update : plan.updates)
      largest.add(update.examples, summed_.at(update.turn).loss, tally);
    largest.settle(tally);
    if (tally.examples == 0) return std::nullopt;
    return tally.loss_sum / static_cast<double>(tally.examples);
  }

  // After a failure the store is as it was.
  Status commit(const RoundPlan& plan, MemoryStore& store) {
    std::vector<UpdateSum>& totals = workers_.all()[0].sums;
    for (size_t group = 0; group < totals.size(); ++group) {
      if (totals[group].differences.empty()) totals[group] = empty_sum(setup_.aggregation.summed);
      for (const Worker& worker : workers_.all().subspan(1)) {
        if (worker.sums[group].updates > 0) merge(totals[group], worker.sums[group]);
      }
      RP_TRY(workers_.ranks().add(totals[group]));
    }
    for (size_t group = 0; group < totals.size(); ++group) store.add(totals[group], group);
    if (setup_.aggregation.screens_updates()) {
      for (const Contribution& update : plan.updates)
        store.add(update.task.device, summed_.at(update.turn).size, update.weight);
    }
    for (auto& [device, tensors] : next_own_) own_[device] = std::move(tensors);
    return {};
  }

 private:
  struct Summed {
    double weight = 0;
    size_t group = 0;
    double loss = 0;
    UpdateSize size;
  };

  // One device's updates, each of which starts from the private tensors that the one before left.
  struct Chain {
    std::vector<const Contribution*> updates;
    std::shared_ptr<const NamedTensors> own;
    std::map<Turn, Summed> summed;
    Surprises surprises;
  };

  static int64_t cost_of(const Chain& chain) {
    return chain.updates[0]->examples * std::ssize(chain.updates);
  }

  static void put_size(const UpdateSize& size, Parcel& parcel) {
    parcel.put(size.examples);
    for (const double norm : size.norms) parcel.put(norm);
    parcel.put(size.sketch);
  }

  static UpdateSize take_size(Parcel& parcel) {
    UpdateSize size{parcel.take<int64_t>()};
    for (double& norm : size.norms) parcel.take(norm);
    parcel.take(size.sketch);
    return size;
  }

  static void put_outcome(const Chain& chain, Parcel& parcel) {
    for (const Contribution* update : chain.updates) {
      const auto surprise = chain.surprises.find(update->turn);
      parcel.put(surprise == chain.surprises.end());
      if (surprise == chain.surprises.end()) {
        parcel.put(chain.summed.at(update->turn).loss);
        put_size(chain.summed.at(update->turn).size, parcel);
        continue;
      }
      const auto& [fault, size] = surprise->second;
      parcel.put(fault.has_value());
      if (!fault) continue;
      parcel.put(fault->kind);
      parcel.put(fault->detail);
      put_size(size, parcel);
    }
    parcel.put(chain.own != nullptr);
    if (chain.own) parcel.put(*chain.own);
  }

  static void take_outcome(Chain& chain, Parcel& parcel) {
    for (const Contribution* update : chain.updates) {
      if (parcel.take<bool>()) {
        chain.summed[update->turn] = {update->weight, update->group, parcel.take<double>(),
                                      take_size(parcel)};
      } else if (parcel.take<bool>()) {
        chain.surprises[update->turn] = {UpdateFault{parcel.take<FaultKind>(), parcel.take<std::string>()},
                                         take_size(parcel)};
      } else {
        chain.surprises[update->turn] = {};
      }
    }
    if (parcel.take<bool>()) chain.own = std::make_shared<const NamedTensors>(parcel.take<NamedTensors>());
  }

  // Nothing can be taken out of a sum again, as it holds maxima too.
  bool can_build_on(const RoundPlan& plan) const {
    const auto is_summed = [&](const Contribution& update) {
      const auto found = summed_.find(update.turn);
      return found != summed_.end() && found->second.weight == update.weight &&
             found->second.group == update.group;
    };
    return next_own_.empty() && std::ranges::count_if(plan.updates, is_summed) == std::ssize(summed_);
  }

  void discard() {
    for (Worker& worker : workers_.all()) {
      for (UpdateSum& sum : worker.sums) {
        if (sum.updates > 0) clear(sum);
      }
    }
    summed_.clear();
    next_own_.clear();
  }

  std::vector<Chain> chains_for(const RoundPlan& plan) const {
    std::map<int64_t, Chain> by_device;
    for (const Contribution& update : plan.updates) {
      if (!summed_.contains(update.turn)) by_device[update.turn.first].updates.push_back(&update);
    }
    std::vector<Chain> chains;
    for (auto& [device, chain] : by_device) {
      if (const auto found = own_.find(device); found != own_.end()) chain.own = found->second;
      chains.push_back(std::move(chain));
    }
    // Longest first, so that the threads finish together.
    std::ranges::stable_sort(chains, std::greater{}, cost_of);
    return chains;
  }

  Status run(Worker& worker, Chain& chain) const {
    for (const Contribution* update : chain.updates) {
      const auto [device, version] = update->turn;
      const Task task = task_for(setup_, update->task.device, version, update->start, chain.own);
      RP_TRY(worker.runner
                 .run(task, *setup_.fleet.data_of(device), {.cancelled = workers_.cancelled()}, worker.update)
                 .within("round ", version + 1, ", device ", quote(task.device)));
      if (worker.update.examples == 0) {
        chain.surprises[update->turn] = {};
      } else {
        hand_in(worker, *update, task.key(), chain);
      }
    }
    return {};
  }

  // What the device does with its trained update, and then the server.
  void hand_in(Worker& worker, const Contribution& planned, RandomKey key, Chain& chain) const {
    Update& update = worker.update;
    const double loss = update.loss;
    if (is_faulty(setup_.job, planned.turn.first)) spoil(update, setup_.job.simulation, key);
    NamedTensors own = own_after(worker, chain, std::isfinite(loss));
    if (std::optional<UpdateFault> fault = prepare_update(update, setup_.aggregation.algorithm, terms_,
                                                          setup_.layout, key, own, *planned.start)
                                               .fault) {
      chain.surprises[planned.turn] = {std::move(fault)};
      return;
    }
    const Screening screening = setup_.aggregation.screen(planned.task.device, update, *weights_, state_);
    if (screening.fault) {
      chain.surprises[planned.turn] = {screening.fault, screening.size};
      return;
    }
    setup_.aggregation.admit(update, screening, state_);
    UpdateSum& sum = worker.sums[planned.group];
    if (sum.differences.empty()) sum = empty_sum(setup_.aggregation.summed);
    accumulate(sum, update, setup_.layout, planned.weight, setup_.aggregation.rounding());
    chain.summed[planned.turn] = {planned.weight, planned.group, loss, screening.size};
    if (!own.empty()) chain.own = std::make_shared<const NamedTensors>(std::move(own));
  }

  NamedTensors own_after(Worker& worker, const Chain& chain, bool has_learnt) const {
    if (!has_learnt && chain.own) return *chain.own;
    NamedTensors own = worker.runner.private_tensors();
    for (size_t i = 0; i < own.size() && !has_learnt; ++i)
      own[i].tensor = setup_.model->state[setup_.layout.kept[i]].value;
    if (chain.own && chain.own->size() > own.size()) own.push_back(chain.own->back());
    return own;
  }

  const Setup& setup_;
  Workers& workers_;
  OwnTensors& own_;
  JobState state_;
  std::shared_ptr<const NamedTensors> weights_;
  UploadTerms terms_;
  std::map<Turn, Summed> summed_;
  OwnTensors next_own_;
};

}  // namespace

Task task_for(const Setup& setup, const std::string& device, int64_t version,
              std::shared_ptr<const NamedTensors> weights, std::shared_ptr<const NamedTensors> own) {
  return {static_cast<uint64_t>(setup.job.seed),
          device,
          version,
          std::move(weights),
          local_training_in(setup.job, setup.local, version),
          setup.transform,
          std::move(own),
          setup.job.privacy.is_on};
}

Result<RoundOutcome> run_round(const Setup& setup, Workers& workers, Timeline& timeline, OwnTensors& own) {
  RoundWork work(setup, workers, own, timeline.store());
  for (Surprises surprises;;) {
    RoundPlan plan = timeline.play(surprises);
    Result<Surprises> found = plan.can_close ? work.compute(plan) : Surprises();
    if (plan.can_close && found.ok() && found->empty()) {
      const std::optional<double> loss = work.mean_loss(plan);
      if (const Status summed = work.commit(plan, timeline.store()); !summed.ok()) {
        timeline.rewind();
        return summed.error();
      }
      timeline.close(plan);
      return RoundOutcome{std::move(plan), loss};
    }
    timeline.rewind();
    if (!plan.can_close) return RoundOutcome{std::move(plan)};
    surprises.merge(RP_TRY(std::move(found)));
  }
}

}  // namespace redpoll

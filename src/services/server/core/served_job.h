// A job on a server. It puts events to the coordinator and stores what that decides; the rest is its parts'.
#pragma once

#include <memory>

#include "services/server/core/job_parts/device_activity.h"
#include "services/server/core/job_parts/enrolments.h"
#include "services/server/core/job_parts/flare_state.h"
#include "services/server/core/job_parts/kept_versions.h"
#include "services/server/core/job_parts/outages.h"
#include "services/server/core/job_parts/privacy_spend.h"
#include "services/server/core/job_parts/provider_keys.h"
#include "services/server/core/job_parts/registration.h"
#include "services/server/core/job_parts/row_changes.h"
#include "services/server/core/job_parts/strategy_step.h"
#include "services/server/store/bases.h"
#include "services/server/store/job_events.h"

namespace redpoll {

/// Only work on the job loop may use it.
class ServedJob {
 public:
  /// Writes the rows of a new job.
  ServedJob(Database& database, Bases& bases, const Transaction& transaction, const JobRecord& added,
            JobPackage package);
  /// Opens a stored job, damaged or not. Its assets are read when they are first needed.
  ServedJob(Database& database, Bases& bases, JobRow row);
  ServedJob(const ServedJob&) = delete;
  ServedJob& operator=(const ServedJob&) = delete;

  // Its parts.
  JobStore& store() { return store_; }
  Registration& registration() { return registration_; }
  const Registration& registration() const { return registration_; }
  JobEvents& events() { return events_; }
  DeviceActivity& activity() { return activity_; }
  Enrolments& enrolments() { return enrolments_; }
  ProviderKeys& keys() { return keys_; }
  Outages& outages() { return outages_; }
  PrivacySpend& spend() { return spend_; }
  StrategyStep& strategy() { return strategy_; }
  /// The functions behind `evaluation.metrics`. A server that was not given them leaves the job unscored.
  CustomMetrics& custom_metrics() { return custom_metrics_; }
  bool lacks_custom_metrics() const { return !job().evaluation.metrics.empty() && !custom_metrics_; }
  /// Dropped when a transaction fails, and when an ended job has been idle for a while.
  flare::State& flare_state() { return flare_state_; }
  /// An update to decode into, so that uploads allocate nothing.
  Update& scratch_update();

  // What it is and where it stands.
  const JobRecord& record() const { return registration_.record(); }
  const Job& job() const { return registration_.job(); }
  const Steering& steering() const { return registration_.steering(); }
  JobState state() const { return store_.state(); }
  const std::optional<PrivacyPlan>& privacy() const { return spend_.plan(); }
  const Damage& damage() const { return store_.damage(); }
  /// Such a job takes nothing but an order to cancel it, and its time stands still.
  bool is_stopped_by_damage() const { return store_.is_stopped_by_damage(); }
  int64_t free_slots() const { return coordinator_.free_slots(state()); }
  /// The job's `federation.rounds`, or as many as its privacy budget allows.
  int64_t planned_rounds() const {
    return privacy() ? privacy()->rounds : registration_.latest().federation.rounds;
  }
  /// Its version, less those that rollbacks have made.
  int64_t closed_rounds() const { return steering().rounds_at(state().version); }
  /// The version that the job will end with, or has finished with.
  int64_t last_version() const {
    return state().phase == Phase::kFinished ? state().version
                                             : planned_rounds() + std::ssize(steering().rollbacks);
  }

  // What devices download.
  Result<std::shared_ptr<const JobAssets>> assets();
  /// Not found, if the version is not kept or is damaged.
  Result<WeightsFile> weights_file(int64_t version);
  /// The same as our devices download it, which may be compressed.
  Result<WeightsFile> offered_file(int64_t version);
  /// From the version that a device holds to this one, if the job has such a file.
  std::optional<ChangesFile> changes_file(const JobAssets& assets, int64_t version, int64_t held);
  /// How the device trains in this open task. Without a task: from now on, and before any schedule.
  LocalTraining local_training(const JobAssets& assets, const TaskRow* task) const;
  /// The terms of an upload in the open round.
  UploadTerms upload_terms(const JobAssets& assets) const;

  /// Takes the lock that a change to this job needs; at present all jobs share one. It may bring in other
  /// replicas' changes, so read what a change depends on afterwards.
  Transaction lock() { return database_.lock(); }
  /// The one way in which a job's tasks, rounds and phase change, by a device or by an operator: the
  /// coordinator decides, and its changes are stored and counted. A round that the event fills is closed
  /// before this returns.
  Result<Reply> handle(const Transaction& transaction, const Event& event, Time now);
  /// `handle` for a check-in. A device that must wait is told so without the lock, and nothing is written.
  Result<Reply> check_in(CheckIn request, Time now);
  /// What `check_in` would say, with nothing changed or counted.
  Reply preview(const CheckIn& request, Time now) const {
    return coordinator_.decide(store_, request, now).reply;
  }
  /// Expires tasks, and closes the round if it is due. A sealed round needs the sum of its `masks` for that.
  /// A round that a strategy closes is only sealed.
  Status tick(const Transaction& transaction, Time now, const std::vector<int64_t>* masks = nullptr);
  /// Stores a version's score on the evaluation data, and finishes the job if that reaches its target.
  Status put_score(const Transaction& transaction, int64_t version, const Score& score,
                   const CustomScores& custom, Time now);
  /// At the server's start: counts the rounds that a restored state has lost, and finishes the job if they
  /// leave it none.
  Status count_lost_rounds(const Transaction& transaction, Time now);

  // An operator's orders, which steering_rules.h must have let pass.
  /// What enters a round's arithmetic waits for the open round's end, if that round has begun. After an error
  /// the transaction must not be stored.
  Status change(const Transaction& transaction, const Job& wanted, bool reopens, Time now);
  /// Makes a kept version's weights the next version.
  Status roll_back(const Transaction& transaction, int64_t version, Time now);

  /// Whether the round is sealed, and the unmasker is to be asked for its masks.
  bool needs_masks() const;

  // For a job whose strategy has an `aggregate`.
  bool has_strategy_step() const { return job().strategy.has("aggregate"); }
  /// Whether the round is sealed. The job's time then stands still.
  bool waits_for_strategy() const;
  /// Whether this server can also run the hook now, which the next two need.
  bool is_ready_for_strategy() const;
  /// Unmasked and with its noise. Nothing if the round takes no step. It changes nothing.
  Result<std::optional<RoundCopy>> copy_sealed_round(const Transaction& transaction, Time now);
  /// If `step` fails, the round stays sealed and the job is paused.
  Status close_sealed_round(const Transaction& transaction, Time now, const ServerHook& step);

 private:
  friend class Jobs;  // which calls the next seven

  /// Reads the privacy plan of a private job, which its status needs even when it has ended.
  Status read_privacy();
  /// At the server's start: looks for damage, and moves deadlines on by the time that no server was up.
  Status resume(Time now);
  /// Deadlines, dropping old versions, and letting an ended job's memory go.
  Status maintain(Time now);
  /// Lets go of all that is of a model's size, until it is next needed.
  void unload();
  bool is_unloaded() const { return is_unloaded_; }
  /// After a transaction has failed: goes back to what is stored.
  void reload();
  /// As `JobStore::catch_up`.
  void catch_up(const std::optional<std::string>& summary);

  Status check_can_go_on();
  Result<Reply> apply(const Transaction& transaction, const Event& event, Time now);
  Reply conclude(const Event& event, Decision decision, Time now);
  bool must_give_way(const Decision& decision, Time now) const;
  Status finish_at_target(const Transaction& transaction, int64_t version, Time now);
  bool needs_tick(Time now) const;
  Status tick_with_strategy(const Transaction& transaction, Time now, const std::vector<int64_t>* masks);
  Result<Tick> tick_for_sealed_round(const ServerHook& step) const;
  Status end_pause(Time now);
  void mark_in_use();
  Result<std::shared_ptr<const JobAssets>> read_assets();
  Result<JobPackage> read_with_base(ByteView encoded);
  void use(std::shared_ptr<const JobAssets> loaded);
  /// Brings the privacy plan and the coordinator up to the job's keys, rollbacks and lost branches.
  void replan();
  void make_coordinator();
  Status adopt(const Transaction& transaction, const Job& wanted, Steering next, bool reopens, Time now);
  Status adopt_pending(const Transaction& transaction, const Changes& made, Time now);
  Status adapt_server_state(const Transaction& transaction, const Job& before, const Job& after);
  void withdraw_open_round(const Transaction& transaction);

  Database& database_;
  Bases& bases_;
  JobStore store_;
  Registration registration_;
  JobEvents events_{database_, store_, record().key};
  DeviceActivity activity_{store_, registration_};
  Enrolments enrolments_{store_, registration_};
  ProviderKeys keys_{store_, registration_, activity_};
  Outages outages_{database_, store_, registration_};
  PrivacySpend spend_{store_, registration_};
  KeptVersions versions_{database_, store_, registration_.definition(), steering()};
  RowChanges changes_{store_, versions_};
  Coordinator coordinator_{
      job().federation, job().evaluation, {}};  // without a layout until there are assets
  std::shared_ptr<const JobAssets> assets_;
  std::optional<Error> package_damage_;
  StrategyStep strategy_;
  CustomMetrics custom_metrics_;
  flare::State flare_state_;
  Update scratch_update_;
  std::optional<Time> last_round_full_;  // when a device was last told that
  int64_t planned_revision_ = -1;        // the registration's, at the latest `replan`
  int idle_passes_ = 0;                  // calls of `maintain` since the job was last used
  bool is_unloaded_ = false;
};

}  // namespace redpoll

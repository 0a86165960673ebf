// A job on a server: its coordinator, its store, and what devices download.
#pragma once

#include <map>
#include <memory>
#include <typeindex>

#include "device/protocol/messages.h"
#include "host/coordinator/coordinator.h"
#include "services/common/jwt.h"
#include "services/server/core/device_activity.h"
#include "services/server/core/flare_state.h"
#include "services/server/core/package.h"
#include "services/server/store/job_rows.h"
#include "services/server/store/job_store.h"

namespace redpoll {

/// The large and unchanging part of a job. Any threads may read it.
struct JobAssets {
  JobPackage package;
  Bytes program;  // as `protocol::encode_program` gives it
  uint32_t program_crc32 = 0;
};

std::shared_ptr<const JobAssets> assets_of(JobPackage package);

/// Only work that the loop runs may use it.
class ServedJob {
 public:
  /// Writes the rows of a new job. `encoded` is its package.
  static Result<std::unique_ptr<ServedJob>> create(Database& database, JobRecord record,
                                                   std::shared_ptr<const JobAssets> assets, ByteView encoded);
  /// A stored job reads its assets when they are first needed. A damaged one opens too.
  static std::unique_ptr<ServedJob> open(Database& database, JobRow row);

  const JobRecord& record() const { return record_; }
  const JobDefinition& definition() const { return definition_; }
  const Job& job() const { return definition_.job; }
  const std::optional<JwtVerifier>& jwt_verifier() const { return jwt_verifier_; }
  JobStore& store() { return store_; }
  JobState state() const { return store_.state(); }
  int64_t free_places() const;
  /// That the job will end with, or has finished with.
  int64_t last_version() const;
  /// The job's, or as many as its privacy budget allows.
  int64_t planned_rounds() const { return privacy_ ? privacy_->rounds : job().federation.rounds; }
  const std::optional<PrivacyPlan>& privacy() const { return privacy_; }
  /// Gives that plan the job's id and its stored branches, and with those perhaps fewer rounds. In
  /// spending.cpp.
  void replan_privacy();
  Result<std::shared_ptr<const JobAssets>> assets();
  /// For the open round.
  UploadTerms upload_terms(const JobAssets& assets) const;

  /// Why the unmasker last failed, until it answers. Meanwhile the job's time stands still.
  const std::optional<Error>& unmasker_trouble() const { return unmasker_trouble_; }
  void heard_from_unmasker(const Status& outcome, Time now);
  /// Closes the round, if that is still the sealed one of this version.
  void unmask(int64_t version, const std::vector<int64_t>& masks, Time now);

  const Damage& damage() const { return store_.damage(); }
  /// Such a job takes nothing but an order to cancel it, and its time stands still.
  bool is_stopped_by_damage() const { return store_.is_stopped_by_damage(); }

  /// Whether its work has lately failed for lack of memory, with no update or round stored since.
  bool is_short_of_memory() const { return shortage_.has_value(); }
  void ran_out_of_memory();

  /// Decides, stores and counts. A round that the event fills is closed before this returns.
  Result<Reply> handle(const Event& event, Time now);
  /// Whether the device was ever given a training task. A no holds until the transaction ends.
  bool has_had_task(const std::string& device);
  /// What `handle` would say to a check-in, with nothing changed or counted.
  Reply preview(const CheckIn& check_in, Time now) const;
  /// What the job's `[devices.require]` finds lacking in a device that checks in, if anything; it is counted.
  std::optional<std::string> turn_away(const std::string& device, const protocol::DeviceInfo& info, Time now);

  /// Stores a version's score on the evaluation data, and finishes the job if that reaches its target.
  void put_score(int64_t version, const Score& score, Time now);

  /// Recent versions come from memory. Not found, if the version is not kept or is damaged.
  Result<WeightsFile> weights_file(int64_t version) { return cached_file(version, false); }
  /// The same as devices download it, which may be compressed.
  Result<WeightsFile> offered_file(int64_t version) {
    return cached_file(version, job().compression.download != Compression::kNone);
  }
  /// The job's `[local]`, with the learning rate of the round that starts from this version.
  LocalTraining local_training(const JobAssets& assets, int64_t version) const;
  /// One to decode into, so that uploads allocate nothing.
  Update& scratch_update() { return scratch_update_; }

  void set_token_hash(std::string hash);
  /// Takes over the token, the JWT keys and the unmasker's address of a job that is otherwise the same, if
  /// they have changed.
  Status renew_access(const JobDefinition& given);

  /// Counts one of server/funnel.h, and remembers `detail` as its latest example.
  void complain(std::string_view event, const std::string& cohort, Complaint complaint);
  Sightings& sightings() { return sightings_; }
  const Sightings& sightings() const { return sightings_; }

  flare::State& flare_state() { return flare_state_; }

  /// The job's one `T`, made when first asked for: a cache that some routes keep. It is dropped when a
  /// transaction fails, and when an ended job has been idle for a while.
  template <class T>
  T& attachment() {
    std::shared_ptr<void>& held = attachments_[typeid(T)];
    if (!held) held = std::make_shared<T>();
    return *static_cast<T*>(held.get());
  }

  /// At the server's start: looks for damage, and moves deadlines on by the time that no server was up.
  Status resume(Time now);
  /// Reads the privacy plan of a private job, which its status needs even when it has ended.
  Status read_privacy();
  /// The next `tend` gives each open task a whole deadline, and the time before that does not count as
  /// waiting.
  void interrupt();
  /// Stores that a server is up, if anything in the job depends on the clock.
  void mark_served(Time now);
  /// After a transaction has been stored.
  void on_stored();
  /// After a transaction has failed.
  void reload();
  /// Takes over the stored summary, which another replica may have written. Nothing stands for a damaged one.
  void catch_up(const std::optional<std::string>& summary);
  /// Deadlines, dropping old versions, and letting an ended job's memory go.
  Status tend(Time now);

 private:
  // Why the job's clock has to be set before it is read again.
  enum class Pause : uint8_t { kNone, kServerWasDown, kInterrupted };

  struct Shortage {
    std::optional<Time> since;  // the first `tend` after the latest failure
  };

  ServedJob(Database& database, JobRecord record, JobDefinition definition);

  Result<Reply> apply(const Event& event, Time now);
  Decision decide(const Event& event, Time now);
  Tick tick() const;
  bool needs_tick(Time now) const;
  Status restart_clock(Time now);
  Status end_pause(Time now);
  Status skip_downtime(Time now);
  bool runs_on_the_clock() const;
  Duration heartbeat() const;
  bool rests_for_memory(Time now);
  Result<WeightsFile> cached_file(int64_t version, bool is_packed);
  Status finish_at_target(int64_t version, Time now);
  bool must_give_way(const Decision& decision, Time now) const;
  void count(const Event& event, const Decision& decision, Time now);
  void drop_old_versions();
  Status read_keys();
  Result<std::shared_ptr<const JobAssets>> read_assets();
  void read_access();
  void take_over(JobRow row);
  void use(std::shared_ptr<const JobAssets> assets);

  Database& database_;
  JobRecord record_;
  JobDefinition definition_;
  std::optional<JwtVerifier> jwt_verifier_;
  JobStore store_;
  std::shared_ptr<const JobAssets> assets_;
  Coordinator coordinator_;  // without a layout until there are assets
  std::optional<PrivacyPlan> privacy_;
  std::optional<Error> unmasker_trouble_;
  std::optional<Error> package_damage_;
  std::optional<Shortage> shortage_;
  int64_t stored_progress_ = 0;  // accepted updates and closed rounds
  Pause pause_ = Pause::kNone;
  bool has_ended_pause_ = false;                                    // in the open transaction
  std::map<std::pair<int64_t, bool>, WeightsFile> cached_weights_;  // by version, and whether packed
  Update scratch_update_;
  Sightings sightings_;
  std::optional<Time> last_round_full_;  // when a device was last told that
  std::map<std::type_index, std::shared_ptr<void>> attachments_;
  flare::State flare_state_;
  int idle_tends_ = 0;
  std::pair<int64_t, int64_t> swept_ = {-1, -1};  // the version and the last scored one, at the last sweep
};

/// The early versions that a job keeps beside its latest ones: 0, and for each power of two the latest odd
/// multiple of it. So they lie ever further apart into the past, and none is wanted again once it is dropped.
std::vector<int64_t> thinned_history(int64_t latest);

/// The job's model with the weights of a `WeightsFile`. Any thread may call it.
Result<Model> model_with_weights(const JobAssets& assets, ByteView weights_file);

}  // namespace redpoll

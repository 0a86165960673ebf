// One job's rows in the server's database.
#pragma once

#include <map>
#include <memory>

#include "host/coordinator/aggregation.h"
#include "host/coordinator/row_versions.h"
#include "services/server/store/damage.h"
#include "services/server/store/job_rows.h"
#include "services/server/store/job_summary.h"
#include "services/server/store/known_devices.h"
#include "services/server/store/part_rows.h"
#include "services/server/store/partial_sums.h"
#include "services/unmasker/messages.h"

namespace redpoll {

/// A version's weights as devices download them.
struct WeightsFile {
  std::shared_ptr<const Bytes> bytes;  // safetensors; null if they were not asked for
  int64_t size = 0;
  uint32_t crc32 = 0;
};

/// From this size of its weights, a job does not keep buffers from round to round: fresh pages cost little
/// beside its other work.
constexpr int64_t kTooLargeForSpares = 16 << 20;

/// The tensors of such a file, in the order of the layout. They share the bytes of a `WeightsFile` that is
/// given as the `owner`.
Result<NamedTensors> weights_in(ByteView file, const UpdateLayout& layout,
                                const std::shared_ptr<const Bytes>& owner = nullptr);

/// Reads and writes inside the database's open transaction. The summary, the round's sum and the counts stay
/// in memory until `flush`. A failure to read or write gives an empty answer here, and dooms the transaction.
///
/// On a replica, what it reads may lag behind the other replicas until the lock is taken.
class JobStore final : public Store {
 public:
  JobStore(Database& database, int64_t job_key)
      : database_(database), job_(job_key), damage_(database), sums_(database, job_key, damage_) {}

  /// Writes the rows of a new job.
  void create(const Transaction& transaction, const NamedTensors& weights, ByteView package, Time now);
  /// Forgets what is in memory, and reads it again.
  void reload();
  /// Adopts a stored summary, which another replica may have written; `nullopt` if that is damaged.
  void catch_up(const std::optional<std::string>& summary);
  /// Writes what is only in memory.
  void flush(const Transaction& transaction);
  /// Whether there is more than counts to flush. Those alone may wait, since no reply promises them.
  bool has_changes() const { return state_unwritten_; }
  bool has_new_counts() const { return counts_unwritten_; }
  /// Must be called before `weights`, `sum` or an `apply` that changes them. Null lets their memory go.
  void use_layout(const UpdateLayout* layout, const Aggregation* aggregation = nullptr);
  /// Whether `use_layout` has read the weights, which it does for a job that has not ended.
  bool has_weights() const { return weights_ != nullptr; }
  /// Call it before an update is decoded. If the model is large and its sum is too, the weights leave memory
  /// until they are next needed.
  void make_room_for_update();
  /// The job as it was submitted. Invalid if it is damaged.
  Result<Bytes> package() const;

  /// Dooms the transaction on an error, for a change that has no caller to report it to.
  void fail_unless(const Status& status) {
    if (!status.ok()) database_.fail(status.error());
  }

  /// Whatever reads a damaged row notes it here.
  Damage& damage() const { return damage_; }
  /// Whether the job cannot go on. It can still be cancelled.
  bool is_stopped_by_damage() const;
  /// Reads the open round's sum and the optimiser's moments, for their checksums alone.
  void check_round() const;
  /// Release 0.1.0 kept a closed round's last running sum until the next round wrote over it.
  void drop_stale_sums(const Transaction& transaction);

  /// The latest time when a server was known to be up, if any was stored.
  std::optional<Time> served_at() const;
  void set_served_at(const Transaction& transaction, Time now);

  JobState state() const override { return summary_.state; }
  std::shared_ptr<const NamedTensors> weights() const override;
  /// The round's mean has been taken by then, so the sum of a large model leaves memory.
  NamedTensors copy_of_weights(const UpdateLayout& layout) const override;
  /// The mean that is taken of them needs the memory of a large model's weights.
  std::span<const UpdateSum> sums() const override;
  ServerState server_state() const override;
  NoiseBuffers noise_buffers() const override;
  std::optional<TaskRow> task(int64_t id) const override;
  std::optional<TaskRow> latest_task_of(const std::string& device, TaskKind kind) const override;
  std::vector<TaskRow> open_tasks(Time due) const override;
  std::vector<TaskRow> open_tasks_before(int64_t version) const override;
  Status apply(const Transaction& transaction, const Changes& changes);
  /// Moves each open task's deadline into this span of time.
  void clamp_deadlines(const Transaction& transaction, Time earliest, Time latest);
  void postpone_deadlines(const Transaction& transaction, Duration by);

  void put_server_state(const Transaction& transaction, ByteView bytes);
  /// Earlier releases deleted that when a job finished. `is_expected` is whether its optimiser keeps any.
  bool has_lost_server_state(bool is_expected) const;
  /// For the open round, whose updates were dropped: its devices may take part in it again. Under privacy,
  /// with its `separation`, that no longer counts as one of their rounds.
  void withdraw_from_round(const Transaction& transaction, int64_t round, std::optional<int64_t> separation);

  /// Makes the open round final before a strategy sees it: its updates, and the seed of any noise.
  void seal_round(const Transaction& transaction, Time now, std::string noise_seed);
  Time sealed_at() const { return Time(summary_.sealed_at.value_or(0)); }
  const std::string& sealed_noise_seed() const { return summary_.sealed_noise_seed; }
  /// The seeds of the masked updates in the open round's sum.
  std::vector<unmasker::SealedSeed> sealed_seeds() const;
  /// Whether one of those came from the device with this pseudonym, when it was another user's.
  bool has_seed_from(std::string_view pseudonym) const;

  /// They go with the end of their task, or of the job.
  PartRows parts() const { return {database_, job_}; }

  /// Whether the device was ever given a training task. To be sure of a no, it takes the lock.
  bool has_had_task(const std::string& device) const;
  std::optional<DeviceRecord> device(const std::string& id) const;
  /// A record that has expired by `now` is as it is stored, and never one that a replica remembers.
  std::optional<DeviceRecord> device_with_credential(const std::string& hash, Time now = {}) const;
  std::vector<DeviceRecord> devices_of(const std::string& user) const;
  /// These two give pages, in the order of ids.
  std::vector<DeviceRecord> devices_after(const std::string& id, int64_t limit) const;
  std::vector<TaskRow> tasks_after(int64_t id, int64_t limit) const;
  void put_device(const Transaction& transaction, const DeviceRecord& device);
  /// The same without a read, in a job that this transaction has made.
  void add_device(const Transaction& transaction, const DeviceRecord& device);
  /// Notes that a device was seen, and puts off its credential's expiry, if it has one, to `expires`.
  void renew_device(const Transaction& transaction, const DeviceRecord& device, Time seen, Time expires = {});
  void remove_device(const Transaction& transaction, const DeviceRecord& device);
  void remove_task(const Transaction& transaction, int64_t id);
  int64_t enrolled_devices() const { return summary_.enrolled; }
  int64_t guest_devices() const { return summary_.guests; }
  /// If so, a user's devices have one latest task between them, and so one history.
  void count_users(bool counts) { counts_users_ = counts; }
  bool counts_users() const { return counts_users_; }

  /// The versions whose weights are kept, in rising order.
  std::vector<int64_t> kept_versions() const;
  /// Empty if the version is not kept, or if its bytes are asked for and are damaged. Those take the lock.
  std::optional<WeightsFile> weights_file(int64_t version, bool with_bytes) const;
  /// As of the current version. If they are missing or damaged, they know of no earlier one. It needs the
  /// layout, and takes the lock.
  RowVersions row_versions() const;
  /// The kept versions below `first` that no open task uses.
  std::vector<int64_t> unused_versions(int64_t first) const;
  /// Deletes a version's weights. Its round and its scores stay.
  void drop_version(const Transaction& transaction, int64_t version);

  /// Up to `limit` closed rounds, from the one that made version `first`.
  std::vector<RoundRecord> rounds(int64_t first, int64_t limit) const;
  /// The round that made this version, if there is one.
  std::optional<RoundRecord> round(std::optional<int64_t> version) const;
  void put_score(const Transaction& transaction, int64_t version, const Score& score,
                 const CustomScores& custom = {});
  /// The latest version that was scored on the job's evaluation data.
  std::optional<int64_t> last_scored_version() const { return summary_.last_scored; }
  std::optional<int64_t> last_version_scored_on_devices() const;
  /// The earliest with the highest accuracy there. In release 0.1.0 that was the best one.
  std::optional<int64_t> most_accurate_version() const {
    return summary_.most_accurate ? summary_.most_accurate : summary_.best;
  }
  /// A version's `RoundRecord::metrics`; null without a version.
  Tree metrics_at(std::optional<int64_t> version) const;
  /// Call it when a version has got a score. It may become the best one, if its weights are still kept.
  void consider_as_best(const Transaction& transaction, const Job& job, int64_t version);
  /// Among the kept versions, when the metric has changed.
  void choose_best_again(const Transaction& transaction, const Job& job);
  std::optional<int64_t> best_version() const { return summary_.best; }

  /// Whether this replica is the one to score versions. Asking renews its lease; only a change of the lease
  /// takes the lock.
  bool claim_scoring_lease(Time now);

  /// Past 200 cohorts, new ones count as "other".
  void count(std::string_view event, const std::string& cohort);
  std::vector<FunnelCount> counts() const;
  void add_traffic(int64_t bytes_up, int64_t bytes_down);
  int64_t bytes_up() const { return summary_.bytes_up + unwritten_up_; }
  int64_t bytes_down() const { return summary_.bytes_down + unwritten_down_; }

  /// Small texts by name, for what a route must remember across a restart.
  std::optional<std::string> note(std::string_view name) const { return read_note(database_, job_, name); }
  void put_note(const Transaction& transaction, std::string_view name, std::string_view content);

  /// A counter that rises when the job's access, a note or a known device changes. It tells replicas to drop
  /// what they have cached of those.
  int64_t amendments() const { return summary_.amendments; }
  void amend(const Transaction& transaction);

 private:
  /// The id that a device's tasks are kept under: its own, or its user's.
  std::string participant_of(const std::string& id) const;
  void put_task(const Transaction& transaction, const TaskRow& row);
  WeightsFile put_version(const Transaction& transaction, const NamedTensors& weights,
                          const RoundTally& tally, Time now);
  RowVersions row_versions_at(int64_t version) const;
  void put_row_versions(const Transaction& transaction, const NamedTensors& before,
                        const Changes::Closing& closing);
  void put_noisy_score(const Transaction& transaction, const NoisyScore& score);
  void add_device_score(const Transaction& transaction, const Changes::Scoring& scoring);
  void write_counts(const Transaction& transaction);
  void salvage_summary();
  void forget_round(const Transaction& transaction);
  void put_noise_buffers(const Transaction& transaction, ByteView bytes);
  void start_sums();
  void let_weights_go() const;
  void read_weights() const;
  bool hold_weights(WeightsFile file) const;
  void forget_devices_with_tasks(int64_t first_id, int64_t end_id);

  Database& database_;
  int64_t job_;
  const UpdateLayout* layout_ = nullptr;
  const Aggregation* aggregation_ = nullptr;  // null for a plain one
  int64_t replica_ = 0;                       // a random name, once it needs one

  JobSummary summary_;
  bool is_salvaged_ = false;  // the stored summary is damaged, and this one has only what other rows tell
  mutable Damage damage_;
  mutable PartialSums sums_;
  mutable WeightsFile weights_file_;  // whose bytes the next share
  mutable std::shared_ptr<const NamedTensors> weights_;
  mutable std::weak_ptr<const Bytes> weights_let_go_;  // which a download may still hold
  mutable int64_t weights_version_ = -1;
  mutable KnownDevices known_{database_.is_shared()};
  bool counts_users_ = false;
  bool state_unwritten_ = false;

  // Others count too, so these are added to what is stored.
  std::map<std::string, std::map<std::string, int64_t, std::less<>>, std::less<>>
      unwritten_counts_;  // by cohort
  int64_t unwritten_up_ = 0;
  int64_t unwritten_down_ = 0;
  bool counts_unwritten_ = false;
};

}  // namespace redpoll

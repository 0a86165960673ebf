// What a job holds in memory between transactions: its summary, weights, sum and counts.
#include "services/server/store/job_store.h"

#include <stdexcept>

#include "device/formats/crc32.h"
#include "device/update/masking.h"
#include "services/server/store/blobs.h"

namespace redpoll {
namespace {

constexpr size_t kMaxCohorts = 200;

constexpr Time kScoringLease = std::chrono::seconds(6);

}  // namespace

void JobStore::create(const Transaction& transaction, const NamedTensors& weights, ByteView package,
                      Time now) {
  write_blob(transaction, {job_, BlobKind::kPackage}, package);
  summary_.package_crc32 = crc32_of(package);
  summary_.served_at = now.count();
  summary_.state.last_progress = now;
  put_version(transaction, weights, {}, now);
  state_unwritten_ = true;
}

void JobStore::reload() {
  state_unwritten_ = counts_unwritten_ = false;
  unwritten_up_ = unwritten_down_ = 0;
  known_.clear();
  const std::optional<std::string> stored = read_summary(database_, job_);
  if (!database_.failure()) catch_up(stored);
  unwritten_counts_.clear();
  database_.read("SELECT DISTINCT cohort FROM counts WHERE job = ?", {job_},
                 [&](const SqlRow& row) { unwritten_counts_.try_emplace(std::string(row.text(0))); });
  // The weights are read when they are next needed, so that this needs little memory.
  weights_version_ = -1;
  start_sums();
}

void JobStore::catch_up(const std::optional<std::string>& summary) {
  Result<JobSummary> stored = summary ? decode_summary(*summary) : invalid("it fails its checksum");
  if (!stored.ok()) return salvage_summary();
  if (stored->state.version > summary_.state.version && !is_salvaged_) damage_.clear();
  is_salvaged_ = false;
  if (stored->amendments != summary_.amendments) known_.clear();
  if (stored->enrolled != summary_.enrolled || stored->guests != summary_.guests) known_.forget_unknown_ids();
  forget_devices_with_tasks(state().next_task_id(), stored->state.next_task_id());
  summary_ = std::move(*stored);
}

// Enough to show the job, to download its versions and to cancel it.
void JobStore::salvage_summary() {
  if (!std::exchange(is_salvaged_, true)) damage_.note("the record of its progress fails its checksum");
  summary_ = {};
  summary_.state.version = database_.read_integer("SELECT max(version) FROM rounds WHERE job = ?", {job_});
  for (const TaskRow& row : open_tasks(Time::max()))
    ++(row.kind == TaskKind::kTrain ? summary_.state.tasks : summary_.state.evaluations)[TaskState::kOpen];
}

void JobStore::use_layout(const UpdateLayout* layout, const Aggregation* aggregation) {
  layout_ = layout;
  aggregation_ = aggregation;
  weights_.reset();
  weights_file_ = {};
  if (layout_ == nullptr) known_.clear();
  start_sums();
  if (layout_ != nullptr && !is_over(state().phase) && !is_stopped_by_damage()) read_weights();
}

void JobStore::start_sums() {
  sums_.start(aggregation_ != nullptr ? &aggregation_->summed : layout_,
              aggregation_ != nullptr ? static_cast<size_t>(aggregation_->groups) : 1);
}

// After a failure the earlier weights stay, so that a doomed decision still has weights of the right shape.
void JobStore::read_weights() const {
  const std::optional<WeightsFile> file = weights_file(state().version, true);
  if (database_.failure()) return;
  if (file && hold_weights(*file)) return;
  damage_.note_version(state().version);
  database_.fail(damage_.error(), Cause::kDamage);
}

// Of the current version. False if the file is not of this job's layout.
bool JobStore::hold_weights(WeightsFile file) const {
  Result<NamedTensors> weights = weights_in(*file.bytes, *layout_, file.bytes);
  if (!weights.ok()) return false;
  weights_ = std::make_shared<const NamedTensors>(std::move(*weights));
  weights_file_ = std::move(file);
  weights_let_go_.reset();
  weights_version_ = state().version;
  return true;
}

NamedTensors JobStore::copy_of_weights(const UpdateLayout& layout) const {
  if (layout.bytes() >= kTooLargeForSpares) sums_.let_go();
  return *weights();
}

std::shared_ptr<const NamedTensors> JobStore::weights() const {
  if (!weights_) return nullptr;
  if (weights_version_ != state().version || !weights_file_.bytes) read_weights();
  // The transaction is doomed, and there are no earlier weights to end the decision with.
  if (!weights_file_.bytes) throw std::runtime_error("the weights could not be read again");
  return weights_;
}

void JobStore::let_weights_go() const {
  if (!weights_file_.bytes || layout_->bytes() < kTooLargeForSpares) return;
  weights_ = std::make_shared<const NamedTensors>();
  weights_let_go_ = std::exchange(weights_file_.bytes, nullptr);
}

void JobStore::make_room_for_update() {
  if (sums_.has_further_digits()) let_weights_go();
}

std::span<const UpdateSum> JobStore::sums() const {
  let_weights_go();
  return sums_.total(summary_, layout_ != nullptr && layout_->bytes() >= kTooLargeForSpares);
}

Result<Bytes> JobStore::package() const {
  std::optional<Bytes> stored = read_blob(database_, {job_, BlobKind::kPackage}, summary_.package_crc32);
  if (!stored) {
    damage_.note("its model and evaluation data fail their checksum");
    return invalid(damage_.description());
  }
  if (database_.failure()) return *database_.failure();
  return std::move(*stored);
}

bool JobStore::is_stopped_by_damage() const {
  return !is_over(summary_.state.phase) &&
         (damage_.to_job() || damage_.versions().contains(summary_.state.version));
}

void JobStore::check_round() const {
  sums_.check(summary_);
  server_state();
  noise_buffers();
}

void JobStore::drop_stale_sums(const Transaction& transaction) {
  if (!summary_.partial_sums.empty()) return;
  const auto kind = static_cast<int64_t>(BlobKind::kSum);
  if (database_.read_integer("SELECT 1 FROM blobs WHERE job = ? AND kind = ? LIMIT 1", {job_, kind}) != 0)
    forget_round(transaction);
}

std::optional<Time> JobStore::served_at() const {
  return summary_.served_at ? std::optional(Time(*summary_.served_at)) : std::nullopt;
}

void JobStore::set_served_at(const Transaction& /*transaction*/, Time now) {
  summary_.served_at = now.count();
  state_unwritten_ = true;
}

void JobStore::postpone_deadlines(const Transaction& transaction, Duration by) {
  amend(transaction);
  transaction.write(
      "UPDATE tasks INDEXED BY open_tasks_by_version SET deadline = deadline + ? WHERE job = ? AND state = 0",
      {by.count(), job_});
}

void JobStore::seal_round(const Transaction& /*transaction*/, Time now, std::string noise_seed) {
  summary_.state.is_sealed = true;
  summary_.sealed_at = now.count();
  summary_.sealed_noise_seed = std::move(noise_seed);
  state_unwritten_ = true;
}

std::vector<unmasker::SealedSeed> JobStore::sealed_seeds() const {
  std::vector<unmasker::SealedSeed> seeds;
  database_.read(
      "SELECT task, sealed FROM seeds WHERE job = ? ORDER BY task", {job_},
      [&](const SqlRow& row) { seeds.push_back(unmasker::stored_seed(row.integer(0), row.bytes(1))); });
  return seeds;
}

bool JobStore::has_seed_from(std::string_view pseudonym) const {
  static_assert(kSealedSeedBytes == 112, "the pseudonym follows the sealed seed");
  return counts_users_ &&
         database_.read_integer("SELECT 1 FROM seeds WHERE job = ? AND substr(sealed, 113) = ?",
                                {job_, bytes_of(pseudonym)}) != 0;
}

ServerState JobStore::server_state() const {
  std::optional<Bytes> stored = read_blob(database_, {job_, BlobKind::kMoments}, summary_.moments_crc32);
  if (!stored) damage_.stop_work("the optimiser's moments fail their checksum");
  if (database_.failure()) return {};
  return std::move(*stored);
}

NoiseBuffers JobStore::noise_buffers() const {
  if (!summary_.noise_crc32) return {};
  std::optional<Bytes> stored = read_blob(database_, {job_, BlobKind::kNoiseBuffers}, summary_.noise_crc32);
  if (!stored) damage_.stop_work("the noise's buffers fail their checksum");
  if (database_.failure()) return {};
  return std::move(*stored);
}

// Each round's take the place of the last one's, since the two together would give that round's noise away.
void JobStore::put_noise_buffers(const Transaction& transaction, ByteView bytes) {
  if (bytes.empty() && !damage_.is_in_pages()) delete_blobs(transaction, job_, BlobKind::kNoiseBuffers);
  write_blob(transaction, {job_, BlobKind::kNoiseBuffers}, bytes);
  summary_.noise_crc32 = bytes.empty() ? std::nullopt : std::optional<int64_t>(crc32_of(bytes));
}

Status JobStore::apply(const Transaction& transaction, const Changes& changes) {
  if (database_.failure()) return *database_.failure();
  if (changes.state == summary_.state) return {};
  if (is_stopped_by_damage() && changes.state.phase != Phase::kCancelled) return damage_.error();
  const bool ends_job = is_over(changes.state.phase) && !is_over(summary_.state.phase);
  summary_.state = changes.state;
  state_unwritten_ = true;
  for (const TaskRow& row : changes.tasks) put_task(transaction, row);
  if (changes.addition) {
    sums_.add(summary_, *changes.addition);
    const ByteView seed = changes.addition->update->sealed_seed;
    if (!seed.empty())
      transaction.write("INSERT INTO seeds VALUES (?, ?, ?)", {job_, changes.tasks.back().id, seed});
  }
  if (changes.scoring) add_device_score(transaction, *changes.scoring);
  if (changes.closing || ends_job) forget_round(transaction);
  if (ends_job) parts().drop_all(transaction);
  if (changes.closing) {
    const std::shared_ptr<const NamedTensors> before = weights_;
    if (!hold_weights(put_version(transaction, *changes.closing->weights, changes.closing->round,
                                  changes.closing->time)))
      database_.fail({ErrorKind::kIo, "the server failed: a version does not fit its model"});
    // A finished job that is rolled back holds no weights, and its devices get the new ones whole.
    if (before && aggregation_ != nullptr && aggregation_->offers_changes)
      put_row_versions(transaction, *before, *changes.closing);
    put_server_state(transaction, *changes.closing->server_state);
    if (changes.closing->noise_buffers && !ends_job)
      put_noise_buffers(transaction, *changes.closing->noise_buffers);
    if (changes.noisy_score) put_noisy_score(transaction, *changes.noisy_score);
  }
  // With them, some of the noise could be taken out of the final model.
  if (ends_job) put_noise_buffers(transaction, {});
  // A finished job keeps them, as it may be given more rounds.
  if (ends_job && state().phase != Phase::kFinished && !damage_.is_in_pages())
    delete_blobs(transaction, job_, BlobKind::kMoments);
  if (database_.failure()) return *database_.failure();
  return {};
}

// The database's history is wiped too: earlier summaries hold the keys of the round's sums, and noise seeds.
void JobStore::forget_round(const Transaction& transaction) {
  summary_.partial_sums.clear();
  summary_.sealed_at.reset();
  summary_.sealed_noise_seed.clear();
  sums_.forget();
  if (!(damage_.to_job() && damage_.is_in_pages())) delete_blobs(transaction, job_, BlobKind::kSum);
  transaction.write("DELETE FROM seeds WHERE job = ?", {job_});
  database_.wipe_history();
}

void JobStore::flush(const Transaction& transaction) {
  state_unwritten_ = counts_unwritten_ = false;
  // A salvaged summary is not written, or the next start would take it for sound.
  if (is_salvaged_ && !is_over(state().phase)) return;
  sums_.write(transaction, summary_);
  write_counts(transaction);
  const std::string summary = encode_summary(summary_);
  transaction.write(
      "INSERT INTO summaries VALUES (?, ?, 1, ?)"
      " ON CONFLICT (job) DO UPDATE SET summary = excluded.summary, revision = summaries.revision + 1,"
      " crc32 = excluded.crc32",
      {job_, summary, int64_t{crc32_of(bytes_of(summary))}});
}

void JobStore::write_counts(const Transaction& transaction) {
  summary_.bytes_up += std::exchange(unwritten_up_, 0);
  summary_.bytes_down += std::exchange(unwritten_down_, 0);
  for (auto& [cohort, events] : unwritten_counts_) {
    for (auto& [event, count] : events) {
      if (count == 0) continue;
      transaction.write(
          "INSERT INTO counts VALUES (?, ?, ?, ?)"
          " ON CONFLICT (job, cohort, event) DO UPDATE SET count = counts.count + excluded.count",
          {job_, cohort, event, std::exchange(count, 0)});
    }
  }
}

void JobStore::count(std::string_view event, const std::string& cohort) {
  const bool has_room = unwritten_counts_.size() < kMaxCohorts || unwritten_counts_.contains(cohort);
  auto& events = has_room ? unwritten_counts_[cohort] : unwritten_counts_["other other"];
  auto found = events.find(event);
  if (found == events.end()) found = events.emplace(event, 0).first;
  ++found->second;
  counts_unwritten_ = true;
}

std::vector<FunnelCount> JobStore::counts() const {
  auto totals = unwritten_counts_;
  database_.read("SELECT cohort, event, count FROM counts WHERE job = ?", {job_}, [&](const SqlRow& row) {
    totals[std::string(row.text(0))][std::string(row.text(1))] += row.integer(2);
  });
  std::vector<FunnelCount> all;
  for (const auto& [cohort, events] : totals) {
    for (const auto& [event, count] : events) all.push_back({event, cohort, count});
  }
  return all;
}

void JobStore::add_traffic(int64_t bytes_up, int64_t bytes_down) {
  unwritten_up_ += bytes_up;
  unwritten_down_ += bytes_down;
  counts_unwritten_ = true;
}

bool JobStore::claim_scoring_lease(Time now) {
  if (!database_.is_shared()) return true;
  while (replica_ == 0) std::memcpy(&replica_, fresh_key().data(), sizeof replica_);
  const auto left = [&] { return Time(summary_.scorer_until) - now; };
  const auto is_taken = [&] {
    return summary_.scorer != replica_ && left() > Time(0) && left() < 2 * kScoringLease;
  };
  if (is_taken()) return false;
  if (summary_.scorer == replica_ && left() > kScoringLease / 2) return true;
  database_.lock();
  if (is_taken() || database_.failure()) return false;
  summary_.scorer = replica_;
  summary_.scorer_until = (now + kScoringLease).count();
  state_unwritten_ = true;
  return true;
}

void JobStore::amend(const Transaction& /*transaction*/) {
  ++summary_.amendments;
  known_.clear();
  state_unwritten_ = true;
}

void JobStore::put_note(const Transaction& transaction, std::string_view name, std::string_view content) {
  amend(transaction);
  write_note(transaction, job_, name, content);
}

}  // namespace redpoll

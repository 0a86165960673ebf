// What a job holds in memory between transactions: its summary, weights, sum and counts.
#include "server/store/job_store.h"

#include "server/store/blobs.h"
#include "server/store/notes.h"
#include "update/masking.h"

namespace redpoll {
namespace {

constexpr size_t kMaxCohorts = 200;

constexpr Time kScorersTerm = std::chrono::seconds(6);

}  // namespace

void JobStore::create(const NamedTensors& weights, Time now) {
  summary_.state.last_progress = now;
  put_version(weights, {}, now);
  state_unwritten_ = true;
}

void JobStore::reload() {
  state_unwritten_ = counts_unwritten_ = false;
  unwritten_up_ = unwritten_down_ = 0;
  known_.clear();
  std::string stored = "{}";
  database_.read("SELECT summary FROM summaries WHERE job = ?", {job_},
                 [&](const SqlRow& row) { stored = row.words(0); });
  if (!database_.failure()) catch_up(stored);
  unwritten_counts_.clear();
  database_.read("SELECT DISTINCT cohort FROM counts WHERE job = ?", {job_},
                 [&](const SqlRow& row) { unwritten_counts_.try_emplace(std::string(row.words(0))); });
  read_numbers();
}

void JobStore::catch_up(std::string_view summary) {
  Result<JobSummary> stored = decode_summary(summary).within("the stored state is damaged");
  if (!stored.ok()) return database_.fail(stored.error());
  if (stored->amendments != summary_.amendments) known_.clear();
  if (stored->enrolled != summary_.enrolled) known_.forget_strangers();
  forget_devices_with_tasks(state().next_task_id(), stored->state.next_task_id());
  summary_ = std::move(*stored);
}

void JobStore::use_layout(const UpdateLayout* layout, const Aggregation* aggregation) {
  layout_ = layout;
  aggregation_ = aggregation;
  read_numbers();
}

void JobStore::read_numbers() {
  weights_.reset();
  weights_version_ = -1;
  const bool is_needed = layout_ != nullptr && !is_over(state().phase);
  sums_.start(!is_needed                ? nullptr
              : aggregation_ != nullptr ? &aggregation_->summed
                                        : layout_,
              aggregation_ != nullptr ? static_cast<size_t>(aggregation_->groups) : 1);
  if (is_needed) read_weights();
}

// After a failure the earlier ones stay, so that a doomed decision still has weights of the right shape.
void JobStore::read_weights() const {
  const std::optional<WeightsFile> file = weights_file(state().version, true);
  Result<NamedTensors> weights =
      file ? weights_in(*file->bytes, *layout_) : invalid("its weights are missing");
  if (!weights.ok()) return database_.fail(weights.error().within("the stored state is damaged"));
  weights_ = std::make_shared<const NamedTensors>(std::move(*weights));
  weights_version_ = state().version;
}

std::shared_ptr<const NamedTensors> JobStore::weights() const {
  if (weights_ && weights_version_ != state().version) read_weights();
  return weights_;
}

std::vector<unmasker::SealedSeed> JobStore::sealed_seeds() const {
  std::vector<unmasker::SealedSeed> seeds;
  database_.read("SELECT task, sealed FROM seeds WHERE job = ? ORDER BY task", {job_},
                 [&](const SqlRow& row) {
                   const ByteView box = row.bytes(1);
                   seeds.push_back({row.integer(0), Bytes(box.begin(), box.end())});
                 });
  return seeds;
}

Moments JobStore::moments() const {
  const BlobKey key{job_, BlobKind::kMoments};
  Moments stored(blob_size(database_, key) / sizeof(float));
  if (!stored.empty()) read_blob(database_, key, std::as_writable_bytes(std::span(stored)));
  return stored;
}

Status JobStore::apply(const Changes& changes) {
  if (database_.failure()) return *database_.failure();
  if (changes.state == summary_.state) return {};
  RP_CHECK(!database_.may_change());
  const bool ends_job = is_over(changes.state.phase) && !is_over(summary_.state.phase);
  summary_.state = changes.state;
  state_unwritten_ = true;
  for (const TaskRow& row : changes.tasks) put_task(row);
  if (changes.addition) {
    sums_.add(summary_, *changes.addition);
    const ByteView seed = changes.addition->update->sealed_seed;
    if (!seed.empty())
      database_.write("INSERT INTO seeds VALUES (?, ?, ?)", {job_, changes.tasks.back().id, seed});
  }
  if (changes.scoring) add_device_score(*changes.scoring);
  if (changes.closing) {
    weights_ = changes.closing->weights;
    weights_version_ = state().version;
    summary_.partial_sums.clear();
    sums_.forget();
    put_version(*weights_, changes.closing->round, changes.closing->time);
    const Moments& moments = *changes.closing->moments;
    if (!moments.empty())
      write_blob(database_, {job_, BlobKind::kMoments}, std::as_bytes(std::span(moments)));
  }
  if (ends_job) {
    summary_.partial_sums.clear();
    sums_.forget();
    delete_blobs(database_, job_, BlobKind::kSum);
    delete_blobs(database_, job_, BlobKind::kMoments);
  }
  if (changes.closing || ends_job) database_.write("DELETE FROM seeds WHERE job = ?", {job_});
  if (database_.failure()) return *database_.failure();
  return {};
}

void JobStore::flush(bool counts_too) {
  if (!state_unwritten_ && !(counts_too && counts_unwritten_)) return;
  take_turn();
  sums_.write();
  write_counts();
  database_.write(
      "INSERT INTO summaries VALUES (?, ?, (SELECT coalesce(max(revision), 0) + 1 FROM summaries))"
      " ON CONFLICT (job) DO UPDATE SET summary = excluded.summary, revision = excluded.revision",
      {job_, encode_summary(summary_)});
  state_unwritten_ = counts_unwritten_ = false;
}

void JobStore::write_counts() {
  summary_.bytes_up += std::exchange(unwritten_up_, 0);
  summary_.bytes_down += std::exchange(unwritten_down_, 0);
  for (auto& [cohort, events] : unwritten_counts_) {
    for (auto& [event, count] : events) {
      if (count == 0) continue;
      database_.write(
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
    totals[std::string(row.words(0))][std::string(row.words(1))] += row.integer(2);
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

bool JobStore::may_score(Time now) {
  if (!database_.is_shared()) return true;
  while (replica_ == 0) std::memcpy(&replica_, fresh_key().data(), sizeof replica_);
  const auto left = [&] { return Time(summary_.scorer_until) - now; };
  const auto is_anothers = [&] {
    return summary_.scorer != replica_ && left() > Time(0) && left() < 2 * kScorersTerm;
  };
  if (is_anothers()) return false;
  if (summary_.scorer == replica_ && left() > kScorersTerm / 2) return true;
  take_turn();
  if (is_anothers() || database_.failure()) return false;
  summary_.scorer = replica_;
  summary_.scorer_until = (now + kScorersTerm).count();
  state_unwritten_ = true;
  return true;
}

void JobStore::amend() {
  take_turn();
  ++summary_.amendments;
  known_.clear();
  state_unwritten_ = true;
}

std::optional<std::string> JobStore::note(std::string_view name) const {
  return read_note(database_, job_, name);
}

void JobStore::put_note(std::string_view name, std::string_view content) {
  amend();
  write_note(database_, job_, name, content);
}

}  // namespace redpoll

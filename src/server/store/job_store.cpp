// What a job holds in memory between transactions: its summary, weights, sum and counts.
#include "server/store/job_store.h"

#include "server/store/blobs.h"
#include "server/store/notes.h"

namespace redpoll {
namespace {

constexpr size_t kMaxCohorts = 200;

constexpr size_t kSumParts = 3;

std::array<std::vector<int64_t>*, kSumParts> parts_of(UpdateSum& sum) {
  return {&sum.differences, &sum.values, &sum.counters};
}

}  // namespace

void JobStore::create(const NamedTensors& weights, Time now) {
  summary_.state.last_progress = now;
  put_version(weights, {}, now);
  state_unwritten_ = true;
}

void JobStore::reload() {
  state_unwritten_ = counts_unwritten_ = false;
  unwritten_groups_.clear();
  database_.read("SELECT summary FROM summaries WHERE job = ?", {job_}, [&](const SqlRow& row) {
    Result<JobSummary> summary = decode_summary(row.words(0)).within("the stored state is damaged");
    if (summary.ok()) {
      summary_ = *summary;
    } else {
      database_.fail(summary.error());
    }
  });
  counters_.clear();
  database_.read("SELECT cohort, event, count FROM counts WHERE job = ?", {job_}, [&](const SqlRow& row) {
    counters_[std::string(row.words(0))][std::string(row.words(1))].count = row.integer(2);
  });
  read_numbers();
}

void JobStore::use_layout(const UpdateLayout* layout, const Aggregation* aggregation) {
  layout_ = layout;
  aggregation_ = aggregation;
  read_numbers();
}

void JobStore::read_numbers() {
  weights_.reset();
  sums_.clear();
  if (layout_ == nullptr || is_over(state().phase)) return;
  const std::optional<WeightsFile> file = weights_file(state().version, true);
  Result<NamedTensors> weights =
      file ? weights_in(*file->bytes, *layout_) : invalid("its weights are missing");
  if (!weights.ok()) return database_.fail(weights.error().within("the stored state is damaged"));
  weights_ = std::make_shared<const NamedTensors>(std::move(*weights));

  // An empty sum is never written, so the stored one may be an earlier round's.
  const int64_t groups = aggregation_ != nullptr ? aggregation_->groups : 1;
  sums_.assign(static_cast<size_t>(groups),
               empty_sum(aggregation_ != nullptr ? aggregation_->summed : *layout_));
  summary_.sum_weights.resize(sums_.size());
  for (size_t group = 0; group < sums_.size(); ++group) {
    UpdateSum& sum = sums_[group];
    sum.updates = (state().round.updates + groups - 1 - static_cast<int64_t>(group)) / groups;
    if (sum.updates == 0) continue;
    sum.weight = summary_.sum_weights[group];
    for (auto number = static_cast<int64_t>(group * kSumParts); std::vector<int64_t> * part : parts_of(sum))
      read_blob(database_, {job_, BlobKind::kSum, number++}, std::as_writable_bytes(std::span(*part)));
  }
}

std::vector<unmasker::SealedSeed> JobStore::sealed_seeds() const {
  std::vector<unmasker::SealedSeed> seeds;
  database_.read("SELECT task, sealed FROM seeds WHERE job = ?", {job_}, [&](const SqlRow& row) {
    const ByteView box = row.bytes(1);
    seeds.push_back({row.integer(0), Bytes(box.begin(), box.end())});
  });
  return seeds;
}

void JobStore::add(const Changes::Addition& addition, int64_t task) {
  accumulate(sums_[addition.group], *addition.update, addition.weight);
  summary_.sum_weights[addition.group] = sums_[addition.group].weight;
  unwritten_groups_.insert(addition.group);
  const ByteView seed = addition.update->sealed_seed;
  if (!seed.empty()) database_.write("INSERT INTO seeds VALUES (?, ?, ?)", {job_, task, seed});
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
  const bool ends_job = is_over(changes.state.phase) && !is_over(summary_.state.phase);
  summary_.state = changes.state;
  state_unwritten_ = true;
  for (const TaskRow& row : changes.tasks) put_task(row);
  if (changes.addition) add(*changes.addition, changes.tasks.back().id);
  if (changes.scoring) add_device_score(*changes.scoring);
  if (changes.closing) {
    weights_ = changes.closing->weights;
    for (UpdateSum& sum : sums_) clear(sum);
    put_version(*weights_, changes.closing->round, changes.closing->time);
    const Moments& moments = *changes.closing->moments;
    if (!moments.empty())
      write_blob(database_, {job_, BlobKind::kMoments}, std::as_bytes(std::span(moments)));
  }
  if (ends_job) delete_blob(database_, {job_, BlobKind::kMoments});
  for (size_t group = 0; group < sums_.size() && ends_job; ++group) unwritten_groups_.insert(group);
  if (changes.closing || ends_job) database_.write("DELETE FROM seeds WHERE job = ?", {job_});
  if (database_.failure()) return *database_.failure();
  return {};
}

void JobStore::flush(bool counts_too) {
  if (!state_unwritten_ && !(counts_too && counts_unwritten_)) return;
  for (const size_t group : unwritten_groups_) write_sum(group);
  write_counts();
  database_.write(
      "INSERT INTO summaries VALUES (?, ?) ON CONFLICT (job) DO UPDATE SET summary = excluded.summary",
      {job_, encode_summary(summary_)});
  state_unwritten_ = counts_unwritten_ = false;
  unwritten_groups_.clear();
}

void JobStore::write_sum(size_t group) {
  if (group >= sums_.size()) return;
  for (auto number = static_cast<int64_t>(group * kSumParts);
       const std::vector<int64_t>* part : parts_of(sums_[group])) {
    const BlobKey key{job_, BlobKind::kSum, number++};
    if (is_over(state().phase)) {
      delete_blob(database_, key);
    } else if (sums_[group].updates > 0) {
      write_blob(database_, key, std::as_bytes(std::span(*part)));
    }
  }
}

void JobStore::write_counts() {
  for (auto& [cohort, events] : counters_) {
    for (auto& [event, counter] : events) {
      if (!std::exchange(counter.unwritten, false)) continue;
      database_.write(
          "INSERT INTO counts VALUES (?, ?, ?, ?) ON CONFLICT (job, cohort, event) DO UPDATE SET count = "
          "excluded.count",
          {job_, cohort, event, counter.count});
    }
  }
}

void JobStore::count(std::string_view event, const std::string& cohort) {
  const bool has_room = counters_.size() < kMaxCohorts || counters_.contains(cohort);
  auto& events = has_room ? counters_[cohort] : counters_["other other"];
  auto found = events.find(event);
  if (found == events.end()) found = events.emplace(event, Counter()).first;
  ++found->second.count;
  found->second.unwritten = counts_unwritten_ = true;
}

std::vector<FunnelCount> JobStore::counts() const {
  std::vector<FunnelCount> all;
  for (const auto& [cohort, events] : counters_) {
    for (const auto& [event, counter] : events) all.push_back({event, cohort, counter.count});
  }
  return all;
}

void JobStore::add_traffic(int64_t bytes_up, int64_t bytes_down) {
  summary_.bytes_up += bytes_up;
  summary_.bytes_down += bytes_down;
  counts_unwritten_ = true;
}

std::optional<std::string> JobStore::note(std::string_view name) const {
  return read_note(database_, job_, name);
}

void JobStore::put_note(std::string_view name, std::string_view content) {
  write_note(database_, job_, name, content);
}

}  // namespace redpoll

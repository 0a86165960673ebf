#include "server/store/partial_sums.h"

#include "server/store/blobs.h"

namespace redpoll {
namespace {

// Each replica, and each restart of one, begins another in a round. Past this many they share the last.
constexpr size_t kMostShared = 32;

constexpr size_t kSumParts = 3;

std::array<std::vector<int64_t>*, kSumParts> parts_of(UpdateSum& sum) {
  return {&sum.differences, &sum.values, &sum.counters};
}

SumSize size_of(const std::vector<UpdateSum>& sums) {
  SumSize size;
  for (const UpdateSum& sum : sums) {
    size.updates.push_back(sum.updates);
    size.weights.push_back(sum.weight);
  }
  return size;
}

}  // namespace

void PartialSums::start(const UpdateLayout* layout, size_t groups) {
  layout_ = layout;
  groups_ = groups;
  own_.clear();
  forget();
}

void PartialSums::forget() {
  place_.reset();
  unwritten_groups_.clear();
  total_.clear();
}

// A sum only grows, so one of the same size is the same.
bool PartialSums::owns_one(const JobSummary& summary) const {
  return place_ && version_ == summary.state.version && *place_ < summary.partial_sums.size() &&
         summary.partial_sums[*place_] == size_of(own_);
}

void PartialSums::take_one(JobSummary& summary) {
  while (own_.size() < groups_) own_.push_back(empty_sum(*layout_));
  std::vector<SumSize>& all = summary.partial_sums;
  if (all.size() < (database_.is_shared() ? kMostShared : 1))
    all.push_back({std::vector<int64_t>(groups_), std::vector<int64_t>(groups_)});
  place_ = all.size() - 1;
  version_ = summary.state.version;
  for (size_t group = 0; group < groups_; ++group) read(summary, *place_, group, own_[group]);
}

void PartialSums::add(JobSummary& summary, const Changes::Addition& addition) {
  total_.clear();
  if (!owns_one(summary)) take_one(summary);
  accumulate(own_[addition.group], *addition.update, addition.weight);
  summary.partial_sums[*place_] = size_of(own_);
  unwritten_groups_.insert(addition.group);
}

std::span<const UpdateSum> PartialSums::total(const JobSummary& summary) const {
  const bool owns = owns_one(summary);
  if (owns && summary.partial_sums.size() == 1) return own_;
  total_.clear();
  UpdateSum other;
  for (size_t group = 0; group < groups_ && layout_ != nullptr; ++group) {
    UpdateSum& sum = total_.emplace_back(owns ? own_[group] : empty_sum(*layout_));
    for (size_t place = 0; place < summary.partial_sums.size(); ++place) {
      if (owns && place == place_) continue;
      if (sum.updates == 0) {
        read(summary, place, group, sum);
        continue;
      }
      if (other.differences.empty()) other = empty_sum(*layout_);
      read(summary, place, group, other);
      merge(sum, other);
    }
  }
  return total_;
}

int64_t PartialSums::first_blob(size_t place, size_t group) const {
  return static_cast<int64_t>((place * groups_ + group) * kSumParts);
}

// An empty sum is never written, so the stored one may be an earlier round's.
void PartialSums::read(const JobSummary& summary, size_t place, size_t group, UpdateSum& sum) const {
  if (sum.updates > 0) clear(sum);
  const SumSize& size = summary.partial_sums[place];
  if (size.updates.size() != groups_ || size.weights.size() != groups_)
    return database_.fail(
        {ErrorKind::kIo, "the stored state is damaged: a sum has other groups than its job"});
  if (size.updates[group] == 0) return;
  sum.updates = size.updates[group];
  sum.weight = size.weights[group];
  for (int64_t number = first_blob(place, group); std::vector<int64_t> * part : parts_of(sum)) {
    if (!part->empty())
      read_blob(database_, {job_, BlobKind::kSum, number}, std::as_writable_bytes(std::span(*part)));
    ++number;
  }
}

void PartialSums::write() {
  for (const size_t group : std::exchange(unwritten_groups_, {})) {
    for (int64_t number = first_blob(*place_, group);
         const std::vector<int64_t>* part : parts_of(own_[group]))
      write_blob(database_, {job_, BlobKind::kSum, number++}, std::as_bytes(std::span(*part)));
  }
}

}  // namespace redpoll

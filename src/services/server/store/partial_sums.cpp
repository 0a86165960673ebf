#include "services/server/store/partial_sums.h"

#include <algorithm>

#include "services/server/store/stored_sum.h"

namespace redpoll {
namespace {

// Each replica, and each restart of one, begins another partial sum in a round. Past this many they share the
// last.
constexpr size_t kMaxShared = 32;

}  // namespace

void PartialSums::start(const UpdateLayout* layout, size_t groups) {
  layout_ = layout;
  groups_ = groups;
  own_.clear();
  forget();
}

void PartialSums::forget() {
  own_index_.reset();
  unwritten_groups_.clear();
  total_.clear();
  has_lost_additions_ = false;
}

bool PartialSums::has_further_digits() const {
  return std::ranges::any_of(own_, [](const UpdateSum& sum) { return !sum.further_digits.empty(); });
}

void PartialSums::let_go() {
  const bool loses_additions = has_lost_additions_ || !unwritten_groups_.empty();
  start(layout_, groups_);
  has_lost_additions_ = loses_additions;
}

// A sum only grows, so one of the same size is the same.
bool PartialSums::owns_current_sum(const JobSummary& summary) const {
  return own_index_ && version_ == summary.state.version && *own_index_ < summary.partial_sums.size() &&
         std::ranges::equal(summary.partial_sums[*own_index_].updates, own_, {}, {}, &UpdateSum::updates);
}

void PartialSums::adopt_sum(JobSummary& summary) {
  while (own_.size() < groups_) own_.push_back(empty_sum(*layout_));
  std::vector<PartialSum>& all = summary.partial_sums;
  if (all.size() < (database_.is_shared() ? kMaxShared : 1))
    all.push_back(
        {std::vector<int64_t>(groups_), std::vector<int64_t>(groups_), std::vector<std::string>(groups_)});
  own_index_ = all.size() - 1;
  version_ = summary.state.version;
  for (size_t group = 0; group < groups_; ++group) read(summary, *own_index_, group, own_[group]);
}

void PartialSums::add(JobSummary& summary, const Changes::Addition& addition) {
  total_.clear();
  if (!owns_current_sum(summary)) adopt_sum(summary);
  if (database_.failure()) return;
  UpdateSum& sum = own_[addition.group];
  accumulate(sum, *addition.update, *layout_, addition.weight, addition.rounding);
  summary.partial_sums[*own_index_].updates[addition.group] = sum.updates;
  summary.partial_sums[*own_index_].weights[addition.group] = sum.weight;
  unwritten_groups_.insert(addition.group);
}

std::span<const UpdateSum> PartialSums::total(const JobSummary& summary, bool may_let_go) {
  const bool owns = owns_current_sum(summary);
  if (owns && summary.partial_sums.size() == 1) return own_;
  const std::optional<size_t> own_index = owns ? own_index_ : std::nullopt;
  std::vector<UpdateSum> total;
  if (owns) total = may_let_go ? std::exchange(own_, {}) : own_;
  if (may_let_go) let_go();
  total_ = std::move(total);
  UpdateSum other;
  for (size_t group = 0; group < groups_ && layout_ != nullptr; ++group) {
    UpdateSum& sum = owns ? total_[group] : total_.emplace_back(empty_sum(*layout_));
    for (size_t index = 0; index < summary.partial_sums.size(); ++index) {
      if (index == own_index) continue;
      // An earlier release may have stored its tables in another form, which only `merge` can add.
      if (!layout_->has_tables()) {
        add_stored(summary, index, group, sum);
        continue;
      }
      if (other.size() == 0) other = empty_sum(*layout_);
      read(summary, index, group, other);
      merge(sum, other);
    }
  }
  return total_;
}

BlobKey PartialSums::first_blob(const JobSummary& summary, size_t index, size_t group) const {
  const size_t groups = summary.partial_sums[index].updates.size();
  return {job_, BlobKind::kSum, static_cast<int64_t>((index * groups + group) * kBlobsOfSum)};
}

void PartialSums::read(const JobSummary& summary, size_t index, size_t group, UpdateSum& sum) const {
  if (sum.tables.empty() && layout_->has_tables()) sum = empty_sum(*layout_);  // it was an earlier release's
  if (sum.updates > 0) clear(sum);
  add_stored(summary, index, group, sum);
}

void PartialSums::add_stored(const JobSummary& summary, size_t index, size_t group, UpdateSum& sum) const {
  const PartialSum& stored = summary.partial_sums[index];
  if (stored.updates.size() != groups_ || stored.weights.size() != groups_)
    return damage_.stop_work("the open round's sum has other groups than its job");
  sum.updates += stored.updates[group];
  sum.weight += stored.weights[group];
  read_numbers(summary, index, group, &sum);
}

// An empty sum is never written.
void PartialSums::read_numbers(const JobSummary& summary, size_t index, size_t group, UpdateSum* sum) const {
  const PartialSum& stored = summary.partial_sums[index];
  if (stored.updates[group] > 0 &&
      !read_sum(database_, first_blob(summary, index, group), stored.keys[group], sum))
    damage_.stop_work("the open round's sum fails its checksum");
}

void PartialSums::check(const JobSummary& summary) const {
  for (size_t index = 0; index < summary.partial_sums.size(); ++index) {
    for (size_t group = 0; group < summary.partial_sums[index].updates.size(); ++group)
      read_numbers(summary, index, group, nullptr);
  }
}

void PartialSums::write(const Transaction& transaction, JobSummary& summary) {
  if (has_lost_additions_) return database_.fail({ErrorKind::kIo, "a round could not be closed"});
  for (const size_t group : std::exchange(unwritten_groups_, {}))
    summary.partial_sums[*own_index_].keys[group] =
        write_sum(transaction, first_blob(summary, *own_index_, group), own_[group]);
}

}  // namespace redpoll

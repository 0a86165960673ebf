#include "device/runner/state/published_models.h"

#include "device/runner/state/job_records.h"

namespace redpoll::sdk {
namespace {

int64_t order_of(const Record& record) {
  const auto* order = record.notes.find_as<int64_t>("order");
  return order != nullptr ? *order : 0;
}

bool is_candidate(const Tree& notes) { return notes.find("candidate") != nullptr; }

}  // namespace

PublishedModels::PublishedModels(Records& records, const std::string& job)
    : records_(records), keys_{key_for_job("published-a", job), key_for_job("published-b", job)} {}

std::vector<Record> PublishedModels::read(bool has_content) {
  const std::shared_ptr<void> lock = records_.lock();
  return read_locked(has_content);
}

std::vector<Record> PublishedModels::read_locked(bool has_content) {
  std::vector<Record> kept;
  for (const std::string& key : keys_) {
    std::optional<Record> record = records_.find(key);
    if (!record) continue;
    if (!has_content) record->content = Bytes();
    record->notes["key"] = key;
    kept.push_back(std::move(*record));
  }
  if (kept.size() == 2 && order_of(kept[0]) < order_of(kept[1])) std::swap(kept[0], kept[1]);
  return kept;
}

Status PublishedModels::add(Tree notes, Bytes& content) {
  const std::shared_ptr<void> lock = records_.lock();
  const std::vector<Record> kept = read_locked(false);
  notes["order"] = kept.empty() ? 0 : order_of(kept.front()) + 1;
  if (kept.empty()) return records_.write(keys_[0], notes, content);
  // One candidate is written over another, so that the model to go back to stays.
  const bool spares_older =
      is_candidate(notes) && is_candidate(kept.front().notes) && !is_candidate(kept.back().notes);
  const Record& spared = spares_older ? kept.back() : kept.front();
  RP_TRY(records_.write(keys_[spared.note("key") == keys_[0] ? 1 : 0], notes, content));
  return is_candidate(notes) && !is_candidate(spared.notes) ? Status() : records_.remove(spared.note("key"));
}

bool PublishedModels::withdraw(const std::string& job_id) {
  const std::shared_ptr<void> lock = records_.lock();
  bool has_removed = false;
  for (const Record& record : read_locked(false)) {
    if (!is_candidate(record.notes) || record.note("job_id") != job_id) continue;
    records_.tolerate(records_.remove(record.note("key")));
    has_removed = true;
  }
  return has_removed;
}

}  // namespace redpoll::sdk

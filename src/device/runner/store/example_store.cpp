#include "device/runner/store/example_store.h"

#include <algorithm>
#include <bitset>
#include <utility>

#include "device/runner/store/spilled_dataset.h"

namespace redpoll::sdk {
namespace {

constexpr const char* kTurnKey = "examples-turn";
// So much of a store is encoded at once, which takes a few times as much memory.
constexpr size_t kPartBytes = 2'000'000;

std::string key_of_slot(size_t slot) { return text("examples-", slot); }

// What the parts of a store have to say, without hundreds of like warnings.
struct PartNotes {
  int64_t parts = 0;
  int64_t warned = 0;
  int64_t failed = 0;
  std::vector<std::string> first;
  Status failure;  // the last

  void add(const Result<EncodedRows>& part) {
    ++parts;
    if (!part.ok()) {
      ++failed;
      failure = part.error();
    } else if (!part->warnings.empty() && warned++ == 0) {
      first = part->warnings;
    }
  }

  std::vector<std::string> warnings() const {
    std::vector<std::string> all = first;
    const std::string among = text(" of the store's ", parts, " parts");
    for (std::string& one : all) one = text(warned, among, " have warnings; in the first, ", one);
    if (failed > 0)
      all.push_back(text(failed, among, " cannot be read, and were left out; ", failure.error().message));
    return all;
  }
};

}  // namespace

void ExampleStore::Draft::add(const StoreEntry& entry) {
  append_entry(bytes, entry);
  if (summary.examples++ == 0) summary.first = entry.serial;
  summary.last = entry.serial;
  summary.oldest = std::min(summary.oldest, entry.time);
  summary.bytes = std::ssize(bytes);
}

Result<std::shared_ptr<ExampleStore>> ExampleStore::open(const StoreOptions& options, Host host,
                                                         const char* folder) {
  if ((folder != nullptr) == (host.storage != nullptr))
    return invalid("an example store needs a folder, or else a host with storage");
  auto store = std::make_shared<ExampleStore>(options, std::move(host));
  if (!store->host_.clock) store->host_.clock = system_clock();
  if (kHasFiles && folder != nullptr) {
    store->host_.storage = RP_TRY(folder_storage(folder).within("an example store needs a folder to itself"));
    store->folder_ = folder;
  } else {
    store->turn_.resize(sizeof(uint64_t));
    RP_TRY(system_entropy(store->turn_));
  }
  RP_TRY(store->usage());
  return store;
}

// An append rewrites the newest segment, and the cap drops the oldest whole, so they are small. Any two
// neighbours together are past this limit, so those of a full store fit into the slots.
int64_t ExampleStore::segment_limit() const {
  return std::max(options_.max_bytes / 2000, std::min<int64_t>(options_.max_bytes / 16, 16'000));
}

Result<ExampleStore::Draft> ExampleStore::load(size_t slot, int64_t after, int64_t excess) {
  const std::optional<Bytes> record = RP_TRY(host_.storage->read(key_of_slot(slot)));
  Draft draft{.summary = {.slot = slot, .first = record ? 0 : -1}};
  if (!record) return draft;
  const SegmentContent content = read_segment(*record);
  if (content.is_of_later_release) return unsupported("a later release of Redpoll wrote the example store");
  for (const StoreEntry& entry : content.entries) {
    if (entry.serial <= after || entry.time < cutoff_) continue;
    after = entry.serial;
    if (excess <= 0) draft.add(entry);
    excess -= static_cast<int64_t>(kEntryHeadBytes + entry.example.size());
  }
  draft.summary.is_damaged = content.is_damaged;
  draft.summary.is_stale = draft.bytes.size() != record->size() || content.is_damaged;
  return draft;
}

Status ExampleStore::replace(size_t index, const Draft& draft) {
  if (draft.summary.is_damaged) ++damaged_;
  Segment made = draft.summary;
  made.is_damaged = made.is_stale = false;
  if (made.examples > 0) {
    std::bitset<kStoreSlots + 1> taken;
    for (const Segment& segment : segments_) taken[segment.slot] = true;
    for (made.slot = 0; taken[made.slot];) ++made.slot;
    if (made.slot == kStoreSlots) return invalid("the example store has no free slot; wipe it");
    RP_TRY(host_.storage->write(key_of_slot(made.slot), draft.bytes));
  }
  if (index == segments_.size()) {
    segments_.push_back(made);
    return {};
  }
  RP_TRY(host_.storage->remove(key_of_slot(segments_[index].slot)));
  segments_[index] = made;
  if (made.examples == 0) segments_.erase(segments_.begin() + static_cast<ptrdiff_t>(index));
  return {};
}

// Of two copies of a segment the sound one comes first, and the other keeps only what it has besides.
Status ExampleStore::scan() {
  segments_.clear();
  for (size_t slot = 0; slot < kStoreSlots; ++slot) {
    const Segment found = RP_TRY(load(slot)).summary;
    if (found.first < 0) continue;
    const auto place = std::ranges::find_if(segments_, [&](const Segment& other) {
      return other.first > found.first || (other.first == found.first && other.is_damaged);
    });
    segments_.insert(place, found);
  }
  return {};
}

// Another handle that has used the storage since has left its own mark.
Status ExampleStore::take_turn() {
  if (turn_.empty() || RP_TRY(host_.storage->read(kTurnKey)) == turn_) return {};
  is_known_ = false;
  return host_.storage->write(kTurnKey, turn_);
}

Status ExampleStore::refresh() {
  now_ = std::max<int64_t>(host_.clock->now().count(), 0);
  cutoff_ = options_.max_age.count() > 0 ? now_ - options_.max_age.count() : INT64_MIN;
  RP_TRY(take_turn());
  if (!std::exchange(is_known_, false)) RP_TRY(scan());
  for (size_t index = 0; index < segments_.size();) {
    const Segment& segment = segments_[index];
    const int64_t after = index > 0 ? segments_[index - 1].last : -1;
    if (segment.is_stale || segment.examples == 0 || segment.oldest < cutoff_ || segment.first <= after) {
      RP_TRY(replace(index, RP_TRY(load(segment.slot, after))));
    } else {
      ++index;
    }
  }
  return keep_within_cap();
}

// It leaves two slots free: one for a new segment, and one to mend that after a kill.
Status ExampleStore::keep_within_cap() {
  int64_t excess = -options_.max_bytes;
  for (const Segment& segment : segments_) excess += segment.bytes;
  while (excess > 0 || segments_.size() > kStoreSlots - 2) {
    const Segment& oldest = segments_.front();
    Draft rest;
    // It was written under a larger cap.
    if (excess > 0 && oldest.bytes > segment_limit()) rest = RP_TRY(load(oldest.slot, -1, excess));
    excess -= oldest.bytes - rest.summary.bytes;
    RP_TRY(replace(0, rest));
  }
  return {};
}

Status ExampleStore::append(const Result<std::vector<Bytes>>& examples) {
  if (!examples.ok()) return examples.error();
  const auto size_of_entry = [](const Bytes& example) {
    return static_cast<int64_t>(kEntryHeadBytes + example.size());
  };
  for (const Bytes& example : *examples) {
    if (const int64_t size = size_of_entry(example) + std::ssize(kSegmentEnd); size > options_.max_bytes)
      return invalid("an example takes ", size, " bytes, but the store's cap is ", options_.max_bytes);
  }
  const std::lock_guard lock(mutex_);
  RP_TRY(refresh());
  for (auto next = examples->begin(); next != examples->end();) {
    size_t index = segments_.size();
    int64_t serial = index > 0 ? segments_.back().last : -1;
    Draft draft;
    if (index > 0 && segments_.back().bytes + size_of_entry(*next) <= segment_limit())
      draft = RP_TRY(load(segments_[--index].slot));
    do {
      draft.add({++serial, now_, *next++});
    } while (next != examples->end() && draft.summary.bytes + size_of_entry(*next) <= segment_limit());
    RP_TRY(replace(index, draft));
    RP_TRY(keep_within_cap());
  }
  is_known_ = true;
  return {};
}

Result<StoreUsage> ExampleStore::usage() {
  const std::lock_guard lock(mutex_);
  RP_TRY(refresh());
  is_known_ = true;
  StoreUsage total{.damaged = damaged_};
  for (const Segment& segment : segments_) {
    total.examples += segment.examples;
    total.bytes += segment.bytes;
  }
  return total;
}

Status ExampleStore::wipe() {
  const std::lock_guard lock(mutex_);
  is_known_ = false;
  RP_TRY(host_.storage->remove(kTurnKey));
  for (size_t slot = 0; slot < kStoreSlots; ++slot) RP_TRY(host_.storage->remove(key_of_slot(slot)));
  return {};
}

Result<Bytes> ExampleStore::read_segments(int64_t& after, size_t enough) {
  const std::lock_guard lock(mutex_);
  RP_TRY(refresh());
  Bytes all;
  size_t index = 0;
  while (index < segments_.size() && segments_[index].last <= after) ++index;
  while (index < segments_.size() && all.size() < enough) {
    after = segments_[index].last;
    const Draft draft = RP_TRY(load(segments_[index].slot));
    append_bytes(all, draft.bytes);
    if (draft.summary.is_stale || draft.bytes.empty()) RP_TRY(replace(index, draft));
    if (!draft.bytes.empty()) ++index;
  }
  is_known_ = true;
  return all;
}

Result<Bytes> ExampleStore::snapshot() {
  int64_t after = -1;
  return read_segments(after, SIZE_MAX);
}

// Between two parts the store is free for other calls. What they remove before its turn is left out.
Result<std::optional<EncodedRows>> ExampleStore::encode_in_parts(const Model* model) {
  std::unique_lock lock(mutex_);
  int64_t last = segments_.empty() ? -1 : segments_.back().last - 1;
  lock.unlock();
  const Bytes tail = RP_TRY(read_segments(last, 1));
  const std::vector<StoreEntry> newest = read_segment(tail).entries;
  if (newest.empty()) return std::nullopt;

  StoreParts parts{newest.back().example};
  const auto spilled = std::make_shared<SpilledDataset>(folder_);
  PartNotes notes;
  for (int64_t after = -1; after < last;) {
    const Bytes segments = RP_TRY(read_segments(after, kPartBytes));
    if (segments.empty()) break;
    const Result<EncodedRows> part = encode_stored(segments, model, &parts);
    if (parts.depend_on_each_other) return std::nullopt;
    notes.add(part);
    if (part.ok() && part->dataset && !RP_TRY(spilled->add(*part->dataset))) return std::nullopt;
  }
  RP_TRY(spilled->size() > 0 ? spilled->map() : Status(notes.failure).within("the example store"));
  return EncodedRows{spilled->size() > 0 ? spilled : nullptr, notes.warnings()};
}

Result<EncodedRows> ExampleStore::encode(const Model* model) {
  std::optional<EncodedRows> in_parts;
  if (kHasFiles && !folder_.empty() && RP_TRY(usage()).bytes > int64_t{kPartBytes})
    in_parts = RP_TRY(encode_in_parts(model));
  EncodedRows encoded = in_parts
                            ? std::move(*in_parts)
                            : RP_TRY(encode_stored(RP_TRY(snapshot()), model).within("the example store"));
  const std::lock_guard lock(mutex_);
  if (damaged_ > 0)
    encoded.warnings.push_back(
        text(damaged_, " segments of the example store were damaged or torn; their sound examples are kept"));
  return encoded;
}

}  // namespace redpoll::sdk

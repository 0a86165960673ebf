// The examples that an app appends as they happen, kept as a log of segments in a host's storage.
//
// A segment is a record in one of `kStoreSlots` slots, so a store needs no index, and no list of the records.
// A record is never overwritten: a segment that changes is written to a free slot before its old one is
// removed. A kill may leave both, or a torn one, which the next scan mends by the entries' serial numbers.
#pragma once

#include <mutex>

#include "base/options.h"
#include "device/runner/host.h"
#include "device/runner/store/segment.h"
#include "device/runner/store/stored_examples.h"

namespace redpoll::sdk {

constexpr size_t kStoreSlots = 4096;
constexpr int64_t kMinStoreBytes = 1000;
constexpr int64_t kMaxStoreBytes = 1'000'000'000;

struct StoreOptions {
  int64_t max_bytes = 32'000'000;
  Duration max_age = std::chrono::days(30);  // 0 for no expiry
};

inline OptionList options_of(StoreOptions& options) {
  return {{"max_bytes", IntegerField{&options.max_bytes, kMinStoreBytes, kMaxStoreBytes}},
          {"max_age", DurationField{.value = &options.max_age, .may_be_zero = true}}};
}

struct StoreUsage {
  int64_t examples = 0;
  int64_t bytes = 0;
  int64_t damaged = 0;  // segments that were found damaged or torn since it was opened
};

/// Any threads may call it at once. It calls the host one call at a time, and the host must not call back.
class ExampleStore {
 public:
  /// In `folder`, which it locks, or if that is null in the host's storage, where several may take turns. Of
  /// the rest of `host` it uses only the clock.
  static Result<std::shared_ptr<ExampleStore>> open(const StoreOptions& options, Host host,
                                                    const char* folder);
  /// For `open`.
  ExampleStore(const StoreOptions& options, Host host) : options_(options), host_(std::move(host)) {}

  /// Takes what `pack_stored` gives. If the storage fails, the first few may have been kept.
  Status append(const Result<std::vector<Bytes>>& examples);
  Result<StoreUsage> usage();
  Status wipe();

  /// A copy of all the examples, oldest first, for `encode_stored`.
  Result<Bytes> snapshot();
  /// What `encode_stored` makes of a snapshot, with a warning of any damage too. The data set of a large
  /// store in a folder is mapped from a file of its own, which later calls leave alone.
  Result<EncodedRows> encode(const Model* model);

 private:
  struct Segment {
    size_t slot = 0;
    int64_t first = 0;  // the serial number of its first entry
    int64_t last = -1;
    int64_t oldest = INT64_MAX;  // the least time of an entry
    int64_t examples = 0;
    int64_t bytes = 0;
    bool is_damaged = false;
    bool is_stale = false;  // its record has more than this
  };

  /// A segment in memory.
  struct Draft {
    Segment summary;
    Bytes bytes;

    void add(const StoreEntry& entry);
  };

  /// Each operation starts with this, and sets `is_known_` once it has succeeded.
  Status refresh();
  Status take_turn();
  Status scan();
  /// The sound entries of a slot that have not expired, after the serial number `after`, and without as many
  /// of the first as take `excess` bytes. Its summary's `first` is -1 if the slot is free.
  Result<Draft> load(size_t slot, int64_t after = -1, int64_t excess = 0);
  /// Puts `draft` in the place of `segments_[index]`, or after the last. An empty one only removes.
  Status replace(size_t index, const Draft& draft);
  Status keep_within_cap();
  int64_t segment_limit() const;
  /// A copy of the segments that have examples after the serial number `after`, which moves to their last. It
  /// stops once it has `enough` bytes.
  Result<Bytes> read_segments(int64_t& after, size_t enough);
  /// Nothing if the store must be encoded whole.
  Result<std::optional<EncodedRows>> encode_in_parts(const Model* model);

  StoreOptions options_;
  Host host_;
  std::string folder_;  // empty in a host's storage
  std::mutex mutex_;
  Bytes turn_;                     // this handle's mark in a storage that has no lock; else empty
  bool is_known_ = false;          // whether `segments_` is what the storage has
  std::vector<Segment> segments_;  // oldest first
  int64_t now_ = 0;                // of the operation under way
  int64_t cutoff_ = 0;             // what is older has expired
  int64_t damaged_ = 0;
};

}  // namespace redpoll::sdk

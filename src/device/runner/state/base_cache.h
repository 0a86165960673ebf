// The bases that a device keeps from job to job, within a budget: the one used longest ago makes room.
#pragma once

#include "device/formats/redpoll/base_file.h"
#include "device/runner/state/records.h"

namespace redpoll::sdk {

/// It works on one base at a time. An error of kind `kIo` means that the storage has no room for it, or has
/// failed. No error names a path, so the server may hear it.
class BaseCache {
 public:
  virtual ~BaseCache() = default;

  /// Turns to this base, and makes room for what is missing of it.
  virtual Status begin(const BaseId& id) = 0;
  /// How much of it there is. Another process may add to that at any time.
  virtual int64_t held() = 0;
  /// `from` is where the bytes belong in the base. What does not continue it is passed over.
  virtual Status append(int64_t from, ByteView bytes) = 0;
  /// For a base that is all there. Its hash was checked when it arrived; one with a wrong hash is dropped,
  /// with an error of kind `kInvalid`.
  virtual Result<SharedBytes> finish() = 0;
  virtual void drop() = 0;
  /// Whether the base will be there after a restart.
  virtual bool is_stored() const { return true; }
  /// The bases whose hashes occur in this text never make room, until `owner`, a record's key, names others.
  virtual void pin(const std::string& owner, const std::string& hashes) = 0;

 protected:
  /// The part of `append`'s bytes that follows what is held.
  static ByteView continuation(const BaseId& id, int64_t held, int64_t from, ByteView bytes) {
    const int64_t end = std::min(id.bytes, from + std::ssize(bytes));
    if (from > held || end <= held) return {};
    return bytes.subspan(static_cast<size_t>(held - from), static_cast<size_t>(end - held));
  }
  static Error wrong_hash() {
    return invalid("the base is damaged: it does not have the hash that its task states");
  }
};

/// A mapped file for each base. Several processes may share the folder. `budget` is in bytes; 0 is the
/// default.
std::unique_ptr<BaseCache> bases_in_folder(std::string folder, int64_t budget);
/// For any other storage, or none. The base in use is in memory, and one above the budget is only there.
/// `records` must outlive it.
std::unique_ptr<BaseCache> bases_in_records(Records& records, int64_t budget);

/// The base that an app has brought along. `path` is a base's file, a whole .redpoll file, or a folder of
/// such files. Not found if none of them has this hash.
Result<Pieces> bundled_base(const std::string& path, const BaseId& id);

}  // namespace redpoll::sdk

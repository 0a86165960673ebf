// The file that holds devices' own tensors: records of any size, with no structure of its own. Whoever writes
// a record remembers its place and its checksum. The space of a record that is let go is used again.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "base/platform/files.h"

namespace redpoll {

/// In a run folder it is device-state.partial until a checkpoint needs it, and then device-state-NUMBER.bin.
/// A new run takes a new number, so that an earlier run's checkpoint stays whole until it is replaced. Only
/// its owner can read it. Any threads may read and write at once.
class StateFile {
 public:
  struct Place {
    int64_t offset = 0;
    int64_t size = 0;
    int64_t checksum = 0;
  };
  /// Nothing overwrites it while a copy of this pointer lives. It must not outlive the file.
  using Record = std::shared_ptr<const Place>;

  /// Without a folder it is a temporary file with no name, which not even a kill leaves behind.
  static Result<std::unique_ptr<StateFile>> create(const std::string& folder);
  static Result<std::unique_ptr<StateFile>> open(const std::string& folder, int64_t number);

  /// Removes the file of a run that was killed before its first checkpoint.
  static void remove_partial(const std::string& folder);
  /// Removes the folder's numbered files, but for one. The number 0 spares none.
  static void remove_all_but(const std::string& folder, int64_t number);

  StateFile(const StateFile&) = delete;
  StateFile& operator=(const StateFile&) = delete;
  ~StateFile();

  /// False if it is read-only, has a hard link, or an earlier run's result still reads from it.
  bool may_write() const { return may_write_; }
  /// Makes records of what an opened file holds, in the same order. All its other space is free.
  Result<std::vector<Record>> adopt(const std::vector<Place>& places);

  Result<Record> write(ByteView content);
  Result<Bytes> read(const Place& place) const;

  /// Gives the file's number, once all records would outlast a loss of power. Refuses after a failed `read`,
  /// so that a checkpoint with a damaged record never replaces one without.
  Result<int64_t> make_durable();
  /// Gives the free space at the end back to the system.
  void trim();

 private:
  StateFile(std::string folder, std::string path, int descriptor);

  Record record_at(const Place& place);
  int64_t allocate(int64_t size);
  void release(int64_t offset, int64_t size);
  void remove_gap(int64_t offset, int64_t size);
  Error cannot(std::string_view action) const;
  Error damage() const;

  std::string folder_;  // empty for a temporary file
  std::string path_;    // of a temporary file, its folder's
  platform::Descriptor descriptor_;
  int64_t number_ = 0;  // 0 while it has none
  bool may_write_ = true;
  mutable std::atomic<bool> is_damaged_ = false;

  std::mutex mutex_;  // guards the rest
  int64_t end_ = 0;
  std::map<int64_t, int64_t> gaps_;                     // their sizes, by offset; no two touch
  std::set<std::pair<int64_t, int64_t>> gaps_by_size_;  // the same, as size and offset
};

}  // namespace redpoll

// The folder that holds a service's state, and the few file operations that its owners need.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/result.h"

namespace redpoll {

/// Holds a lock on the folder, so that no other process can claim it.
class StateFolder {
 public:
  /// Locks the folder, and creates it for its owner alone if need be. An existing one may hold other things,
  /// so it keeps its permissions, and only its `secrets`, such as "/admin.token", are made private.
  /// Several processes may use one that `is_shared`, and only the first of them gets the lock.
  static Result<StateFolder> open(const std::string& path, const std::vector<std::string>& secrets,
                                  bool is_shared = false);

  StateFolder(StateFolder&& other) noexcept
      : path_(std::move(other.path_)), lock_(std::exchange(other.lock_, -1)) {}
  StateFolder& operator=(StateFolder&&) = delete;
  ~StateFolder();

  /// Whether this process holds the lock.
  bool is_mine() const { return lock_ >= 0; }
  const std::string& path() const { return path_; }
  /// Makes the creation and renaming of its files durable.
  Status sync() const;

 private:
  StateFolder(std::string path, int lock) : path_(std::move(path)), lock_(lock) {}

  std::string path_;
  int lock_;
};

/// Whether the file or folder exists; false if that cannot be told.
bool is_there(const std::string& path);

/// Takes away the access of everyone but the owner, if the file or folder is there.
Status make_private(const std::string& path);

/// Whether a file of so many bytes could be written in the folder now.
bool has_room(const std::string& folder, int64_t bytes);

/// A user's text as part of a file's name. Letters, digits, - and _ stay; other bytes become %XX. What is too
/// long for that is cut, and ends in a hash.
std::string as_file_name(std::string_view name);

}  // namespace redpoll

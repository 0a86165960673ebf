// The folder that holds a server's state.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/result.h"

namespace redpoll {

/// While it lives, no other server can use the folder.
class StateFolder {
 public:
  /// Makes the folder, for its owner alone, if it is not there.
  static Result<StateFolder> claim(const std::string& path);

  StateFolder(StateFolder&& other) noexcept
      : path_(std::move(other.path_)), lock_(std::exchange(other.lock_, -1)) {}
  StateFolder& operator=(StateFolder&&) = delete;
  ~StateFolder();

  std::string database() const { return path_ + "/redpoll.db"; }
  std::string tensorboard() const { return path_ + "/tensorboard"; }
  std::string admin_token() const { return path_ + "/admin.token"; }
  /// Makes the folder that it is in.
  std::string token_of(std::string_view job_name) const;

 private:
  StateFolder(std::string path, int lock) : path_(std::move(path)), lock_(lock) {}

  std::string path_;
  int lock_;
};

/// Whether a file of so many bytes could be written in the folder now.
bool has_room(const std::string& folder, int64_t bytes);

/// A user's text as part of a file's name. Letters, digits, - and _ stay; other bytes become %XX. What is too
/// long for that is cut, and ends in a hash.
std::string as_file_name(std::string_view name);

}  // namespace redpoll

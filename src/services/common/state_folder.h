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
  /// Makes the folder, for its owner alone, if it is not there. One that is there may hold other things too,
  /// so it keeps its permissions, and only the tokens in it are made private.
  static Result<StateFolder> claim(const std::string& path);
  /// The same for the files of a replica. Other replicas may use the folder too, and then it is not
  /// `is_mine`.
  static Result<StateFolder> share(const std::string& path);

  StateFolder(StateFolder&& other) noexcept
      : path_(std::move(other.path_)), lock_(std::exchange(other.lock_, -1)) {}
  StateFolder& operator=(StateFolder&&) = delete;
  ~StateFolder();

  bool is_mine() const { return lock_ >= 0; }
  const std::string& path() const { return path_; }
  static std::string database_in(const std::string& folder) { return folder + "/redpoll.db"; }
  std::string database() const { return database_in(path_); }
  /// Where `state copy` builds the database, until it is whole.
  static std::string partial_in(const std::string& folder) { return database_in(folder) + ".partial"; }
  std::string tensorboard() const { return path_ + "/tensorboard"; }
  std::string admin_token() const { return path_ + "/admin.token"; }
  /// Makes the folder that it is in.
  std::string token_of(std::string_view job_name) const;

  std::string unmasker_token() const { return path_ + "/server.token"; }
  /// Whether it has what a server makes only after its database.
  bool was_served() const;

  /// Those that a server has made in another folder.
  Status copy_tokens_from(const std::string& folder) const;
  /// Puts the names of its files on the disk.
  Status sync() const;

 private:
  StateFolder(std::string path, int lock) : path_(std::move(path)), lock_(lock) {}

  std::string path_;
  int lock_;
};

/// A folder as it is written, or a URL without its password. Refuses a URL that is wrong.
Result<std::string> name_of_state(const std::string& place);

bool is_there(const std::string& path);

/// Whether a file of so many bytes could be written in the folder now.
bool has_room(const std::string& folder, int64_t bytes);

/// A user's text as part of a file's name. Letters, digits, - and _ stay; other bytes become %XX. What is too
/// long for that is cut, and ends in a hash.
std::string as_file_name(std::string_view name);

}  // namespace redpoll

// The files in a server's folder: its state folder, or a replica's `--files`.
#pragma once

#include "services/common/state_folder.h"

namespace redpoll {

class ServerFolder : public StateFolder {
 public:
  /// As `StateFolder::open`. A replica's folder is shared.
  static Result<ServerFolder> open(const std::string& path, bool is_shared = false);

  static std::string database_in(const std::string& folder) { return folder + "/redpoll.db"; }
  std::string database() const { return database_in(path()); }
  /// Where `state copy` builds the database, until it is whole.
  static std::string partial_in(const std::string& folder) { return database_in(folder) + ".partial"; }
  std::string tensorboard() const { return path() + "/tensorboard"; }
  std::string admin_token() const { return path() + "/admin.token"; }
  std::string read_only_token() const { return path() + "/read-only.token"; }
  /// The path of a job's enrolment token. It makes the folder that this is in.
  std::string token_of(std::string_view job_name) const;

  /// Whether it has files that a server makes only after its database.
  bool was_served() const;
  /// Copies the tokens that a server has made in another folder.
  Status copy_tokens_from(const std::string& folder) const;
};

/// For messages: a folder as it is written, or a URL without its password. Refuses a URL that is wrong.
Result<std::string> name_of_state(const std::string& location);

}  // namespace redpoll

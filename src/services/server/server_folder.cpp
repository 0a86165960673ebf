#include "services/server/server_folder.h"

#include <sys/stat.h>

#include <filesystem>

#include "base/files.h"
#include "services/sql/postgres/postgres.h"

namespace redpoll {

namespace fs = std::filesystem;

Result<ServerFolder> ServerFolder::open(const std::string& path, bool is_shared) {
  return ServerFolder{
      RP_TRY(StateFolder::open(path, {"/admin.token", "/read-only.token", "/tokens"}, is_shared))};
}

std::string ServerFolder::token_of(std::string_view job_name) const {
  ::mkdir((path() + "/tokens").c_str(), S_IRWXU);  // a failure shows when the token is written
  return text(path(), "/tokens/", as_file_name(job_name), ".token");
}

bool ServerFolder::was_served() const {
  // A link may lead to the runs of other servers.
  std::error_code absent;
  const bool has_runs =
      fs::is_directory(fs::symlink_status(tensorboard(), absent)) && !fs::is_empty(tensorboard(), absent);
  return has_runs || is_there(admin_token()) || is_there(path() + "/tokens");
}

Status ServerFolder::copy_tokens_from(const std::string& folder) const {
  constexpr uint64_t kMaxTokenBytes = 1 << 16;
  std::vector<std::string> names;
  for (const char* name : {"/admin.token", "/read-only.token"}) {
    if (is_there(folder + name)) names.emplace_back(name);
  }
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder + "/tokens", absent)) {
    ::mkdir((path() + "/tokens").c_str(), S_IRWXU);
    names.push_back("/tokens/" + entry.path().filename().string());
  }
  for (const std::string& name : names)
    RP_TRY(write_file(path() + name, RP_TRY(read_file(folder + name, kMaxTokenBytes)), Readers::kOwner));
  return {};
}

Result<std::string> name_of_state(const std::string& location) {
  if (location.empty()) return invalid("the state needs a folder or a URL");
  return postgres::is_url(location) ? RP_TRY(postgres::address_of(location)).name : location;
}

}  // namespace redpoll

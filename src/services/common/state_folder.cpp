#include "services/common/state_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "base/files.h"
#include "services/common/secrets.h"
#include "services/sql/database_files.h"
#include "services/sql/postgres/address.h"

namespace redpoll {
namespace {

namespace fs = std::filesystem;

// A server that was just killed holds its lock until the system has cleared it away.
bool take_lock(int file) {
  for (int attempt = 0; attempt < 50; ++attempt) {
    if (flock(file, LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  errno = EWOULDBLOCK;
  return false;
}

Status make_folder(const std::string& path) {
  std::error_code failure;
  if (fs::create_directories(path, failure)) fs::permissions(path, fs::perms::owner_all, failure);
  if (failure)
    return Error{ErrorKind::kIo, text(path, ": cannot make the state folder: ", failure.message())};
  for (const char* name : {"/admin.token", "/server.token", "/tokens"}) RP_TRY(make_private(path + name));
  return {};
}

int open_lock(const std::string& folder) {
  return open((folder + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

}  // namespace

Result<std::string> name_of_state(const std::string& place) {
  if (place.empty()) return invalid("the state needs a folder or a URL");
  return postgres::is_url(place) ? RP_TRY(postgres::address_of(place)).name : place;
}

Result<StateFolder> StateFolder::share(const std::string& path) {
  RP_TRY(make_folder(path));
  StateFolder folder(path, open_lock(path));
  if (folder.lock_ >= 0 && flock(folder.lock_, LOCK_EX | LOCK_NB) != 0)
    close(std::exchange(folder.lock_, -1));
  return folder;
}

Result<StateFolder> StateFolder::claim(const std::string& path) {
  RP_TRY(make_folder(path));
  StateFolder folder(path, open_lock(path));
  if (folder.lock_ >= 0 && take_lock(folder.lock_)) return folder;
  if (errno == EWOULDBLOCK) return invalid(path, ": another server is already using this state folder");
  return Error{ErrorKind::kIo,
               text(path, ": cannot lock the state folder: ", std::generic_category().message(errno))};
}

StateFolder::~StateFolder() {
  if (lock_ >= 0) close(lock_);
}

std::string StateFolder::token_of(std::string_view job_name) const {
  ::mkdir((path_ + "/tokens").c_str(), S_IRWXU);  // a failure shows when the token is written
  return text(path_, "/tokens/", as_file_name(job_name), ".token");
}

bool StateFolder::was_served() const {
  // A link may lead to the runs of other servers.
  std::error_code absent;
  const bool has_runs =
      fs::is_directory(fs::symlink_status(tensorboard(), absent)) && !fs::is_empty(tensorboard(), absent);
  return has_runs || is_there(admin_token()) || is_there(path_ + "/tokens");
}

Status StateFolder::copy_tokens_from(const std::string& folder) const {
  constexpr uint64_t kLargestToken = 1 << 16;
  std::vector<std::string> names;
  if (is_there(folder + "/admin.token")) names.emplace_back("/admin.token");
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder + "/tokens", absent)) {
    ::mkdir((path_ + "/tokens").c_str(), S_IRWXU);
    names.push_back("/tokens/" + entry.path().filename().string());
  }
  for (const std::string& name : names)
    RP_TRY(write_file(path_ + name, RP_TRY(read_file(folder + name, kLargestToken)), Readers::kOwner));
  return {};
}

bool is_there(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

Status StateFolder::sync() const {
  const int folder = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const int failure = folder >= 0 && fsync(folder) == 0 ? 0 : errno;
  if (folder >= 0) close(folder);
  if (failure == 0) return {};
  return Error{ErrorKind::kIo, text(path_, ": ", std::generic_category().message(failure))};
}

// The file system's count of free blocks knows nothing of quotas.
bool has_room(const std::string& folder, int64_t bytes) {
  std::string path = folder + "/probe-XXXXXX";
  const int file = mkstemp(path.data());
  if (file < 0) return false;
  unlink(path.c_str());
  const int failure = posix_fallocate(file, 0, bytes);
  close(file);
  return failure != ENOSPC && failure != EDQUOT && failure != EFBIG;
}

std::string as_file_name(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  constexpr size_t kLongest = 160;
  std::string plain;
  for (const unsigned char letter : name) {
    const bool stays = letter < 0x80 && (std::isalnum(letter) != 0 || letter == '-' || letter == '_');
    plain += stays ? text(static_cast<char>(letter)) : text('%', kDigits[letter / 16], kDigits[letter % 16]);
  }
  return plain.size() <= kLongest
             ? plain
             : text(plain.substr(0, kLongest), '~', sha256_hex(bytes_of(name)).substr(0, 16));
}

}  // namespace redpoll

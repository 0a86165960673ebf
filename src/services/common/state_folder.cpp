#include "services/common/state_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <thread>

#include "base/platform/files.h"
#include "services/common/percent_encoding.h"
#include "services/common/secrets.h"

namespace redpoll {
namespace {

namespace fs = std::filesystem;

Error io_failure(const std::string& path, std::string_view what, int code = errno) {
  return {ErrorKind::kIo, text(path, ": ", what, ": ", std::generic_category().message(code))};
}

// Tries for half a second, since a server that was just killed holds its lock until the system has ended it.
bool take_lock(int file) {
  for (int attempt = 0; attempt < 50; ++attempt) {
    if (flock(file, LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  errno = EWOULDBLOCK;
  return false;
}

}  // namespace

Result<StateFolder> StateFolder::open(const std::string& path, const std::vector<std::string>& secrets,
                                      bool is_shared) {
  std::error_code failure;
  if (fs::create_directories(path, failure)) fs::permissions(path, fs::perms::owner_all, failure);
  if (failure) return io_failure(path, "cannot make the state folder", failure.value());
  for (const std::string& name : secrets) RP_TRY(make_private(path + name));
  StateFolder folder(path, ::open((path + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (is_shared && folder.is_mine() && flock(folder.lock_, LOCK_EX | LOCK_NB) != 0)
    close(std::exchange(folder.lock_, -1));
  if (is_shared || (folder.is_mine() && take_lock(folder.lock_))) return folder;
  if (errno == EWOULDBLOCK) return invalid(path, ": another server is already using this state folder");
  return io_failure(path, "cannot lock the state folder");
}

StateFolder::~StateFolder() {
  if (lock_ >= 0) close(lock_);
}

bool is_there(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

Status make_private(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || (status.st_mode & (S_IRWXG | S_IRWXO)) == 0) return {};
  if (::chmod(path.c_str(), status.st_mode & S_IRWXU) == 0) return {};
  return io_failure(path, "cannot keep other users from reading it");
}

Status StateFolder::sync() const {
  const int folder = ::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const int failure = folder >= 0 && platform::sync_file(folder) ? 0 : errno;
  if (folder >= 0) close(folder);
  return failure == 0 ? Status() : io_failure(path_, "cannot sync the folder", failure);
}

// It allocates a real file, because the file system's count of free blocks knows nothing of quotas.
bool has_room(const std::string& folder, int64_t bytes) {
  std::string path = folder + "/probe-XXXXXX";
  const int file = mkstemp(path.data());
  if (file < 0) return false;
  unlink(path.c_str());
  const int failure = platform::reserve_space(file, bytes) ? 0 : errno;
  close(file);
  return failure != ENOSPC && failure != EDQUOT && failure != EFBIG;
}

std::string as_file_name(std::string_view name) {
  constexpr size_t kMaxLength = 160;
  std::string escaped;
  for (const char kept : url_encoded(name))
    escaped += kept == '.' ? "%2E" : kept == '~' ? "%7E" : std::string(1, kept);
  if (escaped.size() <= kMaxLength) return escaped;
  return text(escaped.substr(0, kMaxLength), '~', sha256_hex(bytes_of(name)).substr(0, 16));
}

}  // namespace redpoll

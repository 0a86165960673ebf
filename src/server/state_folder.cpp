#include "server/state_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "server/access/secrets.h"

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

}  // namespace

Result<StateFolder> StateFolder::claim(const std::string& path) {
  if (path.empty()) return invalid("the state needs a folder");
  // The rest of a URL may hold a password.
  if (const size_t scheme = path.find("://"); scheme != std::string::npos)
    return unsupported("this release keeps its state in a folder, and not at a ",
                       quote(path.substr(0, scheme)), " URL");
  std::error_code failure;
  if (fs::create_directories(path, failure)) fs::permissions(path, fs::perms::owner_all, failure);
  if (failure)
    return Error{ErrorKind::kIo, text(path, ": cannot make the state folder: ", failure.message())};

  StateFolder folder(path, open((path + "/lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (folder.lock_ >= 0 && take_lock(folder.lock_)) return folder;
  if (errno == EWOULDBLOCK) return invalid(path, ": another server is already using this state folder");
  return Error{ErrorKind::kIo,
               text(path, ": cannot lock the state folder: ", std::generic_category().message(errno))};
}

StateFolder::~StateFolder() {
  if (lock_ >= 0) close(lock_);
}

std::string StateFolder::token_of(std::string_view job_name) const {
  std::error_code shows_when_writing;
  fs::create_directory(path_ + "/tokens", shows_when_writing);
  return text(path_, "/tokens/", as_file_name(job_name), ".token");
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

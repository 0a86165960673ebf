// The ready-made clock, entropy and storage: all of the SDK that touches the system.
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <system_error>

#include "base/files.h"
#include "device/runner/host.h"

namespace redpoll::sdk {
namespace {

constexpr uint64_t kMaxRecordBytes = uint64_t{1} << 33U;

Error failure(const std::string& place, const char* action) {
  return {ErrorKind::kIo, text(place, ": cannot ", action, ": ", std::generic_category().message(errno))};
}

class SystemClock final : public Clock {
 public:
  Milliseconds now() override {
    return std::chrono::duration_cast<Milliseconds>(std::chrono::system_clock::now().time_since_epoch());
  }

  void sleep(Milliseconds span, const AbortSignal& abort) override {
    constexpr Milliseconds kSlice{50};
    for (; span > Milliseconds(0) && !abort.triggered(); span -= kSlice) {
      timespec slice{};
      slice.tv_nsec = std::chrono::nanoseconds(std::min(span, kSlice)).count();
      ::nanosleep(&slice, nullptr);
    }
  }
};

class FolderStorage final : public Storage {
 public:
  FolderStorage(std::string folder, DIR* handle) : folder_(std::move(folder) + "/"), handle_(handle) {}
  FolderStorage(const FolderStorage&) = delete;
  FolderStorage& operator=(const FolderStorage&) = delete;
  ~FolderStorage() override { ::closedir(handle_); }

  // A kill in the middle of a write leaves one.
  void drop_partial_files() {
    while (const dirent* entry = ::readdir(handle_)) {
      if (std::string_view(entry->d_name).find(".record.partial-") != std::string_view::npos)
        ::unlinkat(::dirfd(handle_), entry->d_name, 0);
    }
  }

  Result<std::optional<Bytes>> read(const std::string& key) override {
    Result<Bytes> content = read_file(path_of(key), kMaxRecordBytes);
    if (content.ok()) return std::move(*content);
    if (content.error().kind == ErrorKind::kNotFound) return std::nullopt;
    return content.error();
  }

  Status write(const std::string& key, ByteView content) override {
    const std::string path = path_of(key);
    RP_TRY(write_file(path, content));
    ::chmod(path.c_str(), kOwnerOnly);  // for a folder that was there, and that others may read
    return {};
  }

  Status remove(const std::string& key) override {
    const std::string path = path_of(key);
    if (::unlink(path.c_str()) != 0) return errno == ENOENT ? Status() : failure(path, "remove");
    ::fsync(::dirfd(handle_));
    return {};
  }

 private:
  static constexpr unsigned kOwnerOnly = 0600;

  std::string path_of(const std::string& key) const { return folder_ + key + ".record"; }

  std::string folder_;
  DIR* handle_;  // holds the lock
};

}  // namespace

std::shared_ptr<Clock> system_clock() { return std::make_shared<SystemClock>(); }

Status system_entropy(std::span<std::byte> out) {
  constexpr size_t kMostAtOnce = 256;
  for (size_t at = 0; at < out.size(); at += kMostAtOnce) {
    if (::getentropy(out.data() + at, std::min(kMostAtOnce, out.size() - at)) != 0)
      return failure("the system", "give random numbers");
  }
  return {};
}

Result<std::shared_ptr<Storage>> folder_storage(const std::string& folder) {
  if (folder.empty()) return invalid("the state folder needs a name");
  for (size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    if (::mkdir(folder.substr(0, end).c_str(), 0700) != 0 && end == std::string::npos && errno != EEXIST)
      return failure(folder, "make the state folder");
  }
  DIR* handle = ::opendir(folder.c_str());
  if (handle == nullptr) return failure(folder, "open the state folder");
  auto storage = std::make_shared<FolderStorage>(folder, handle);
  if (::flock(::dirfd(handle), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    return Error{ErrorKind::kIo, text(folder, ": another device is using this state folder")};
  storage->drop_partial_files();
  return storage;
}

}  // namespace redpoll::sdk

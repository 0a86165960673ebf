#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/pieces.h"

namespace redpoll {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }
  int get() const { return number_; }

 private:
  int number_;
};

Error failure(const std::string& path, std::string_view action) {
  const int code = errno;
  return {code == ENOENT ? ErrorKind::kNotFound : ErrorKind::kIo,
          text(path, ": cannot ", action, ": ", std::generic_category().message(code))};
}

bool write_all(int descriptor, ByteView content) {
  while (!content.empty()) {
    const ssize_t written = ::write(descriptor, content.data(), content.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) content = content.subspan(static_cast<size_t>(written));
  }
  return true;
}

// Creates a temporary file beside `path`, and sets `partial` to its name. A crash may have left one of the
// same name, since in a container every run has the same process id.
int create_partial(const std::string& path, mode_t mode, std::string& partial) {
  static std::atomic<unsigned> serial;
  while (true) {
    partial = text(path, ".partial-", ::getpid(), "-", serial++);
    const int descriptor = ::open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor >= 0 || errno != EEXIST) return descriptor;
  }
}

// The target of a symbolic link, so that the rename leaves the link in place.
std::string followed(const std::string& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0 || !S_ISLNK(status.st_mode)) return path;
  std::array<char, PATH_MAX> real{};
  return ::realpath(path.c_str(), real.data()) != nullptr ? real.data() : path;
}

// Makes a rename durable. Some file systems cannot, and the file is whole either way.
void sync_folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  const std::string folder = slash == std::string::npos ? "." : path.substr(0, slash + 1);
  const Descriptor descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (descriptor.get() >= 0) ::fsync(descriptor.get());
}

// No owner if it fails.
SharedBytes try_to_map(const std::string& path, uint64_t limit) {
#if defined(__EMSCRIPTEN__)
  limit = 0;  // it would only copy
#endif
  struct stat status {};
  // Opening a pipe and closing it again would lose its writer.
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0 || ::fstat(file.get(), &status) != 0 || status.st_size == 0 ||
      static_cast<uint64_t>(status.st_size) > std::min<uint64_t>(limit, SIZE_MAX / 2))
    return {};
  return map_descriptor(file.get(), static_cast<size_t>(status.st_size));
}

}  // namespace

Result<SharedBytes> map_file(const std::string& path, uint64_t limit) {
  if (SharedBytes mapped = try_to_map(path, limit); mapped.owner != nullptr) return mapped;
  const auto content = std::make_shared<Bytes>(RP_TRY(read_file(path, limit)));
  const size_t size = content->size();
  content->resize(size + kSlackBytes);
  return SharedBytes{{content->data(), size}, content};
}

Result<Bytes> read_file(const std::string& path, uint64_t limit) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (file.get() < 0 || ::fstat(file.get(), &status) != 0) return failure(path, "read");
  const auto too_large = [&] {
    return invalid(path, ": the file is larger than the limit of ", limit, " bytes");
  };
  if (static_cast<uint64_t>(status.st_size) > limit) return too_large();

  // Spare bytes let the read that finds the end happen without growing. A pipe reports no size.
  Bytes content(static_cast<size_t>(status.st_size) + kSlackBytes);
  size_t filled = 0;
  while (true) {
    if (filled == content.size()) content.resize(std::max<size_t>(2 * filled, 1 << 16));
    const ssize_t count = ::read(file.get(), content.data() + filled, content.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return failure(path, "read");
    if (count > 0) filled += static_cast<size_t>(count);
    if (filled > limit) return too_large();
  }
  content.resize(filled);
  return content;
}

Status write_file(const std::string& path, ByteView content, Readers readers) {
  return write_pieces(path, {{content}}, readers);
}

Status write_file_from(const std::string& path, const ByteSource& source, Readers readers) {
  // The rename would replace a pipe, or /dev/null, with a plain file.
  struct stat status {};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
    return Error{ErrorKind::kIo,
                 text(path, ": cannot write: it is a device, pipe or socket, and not a file")};
  const std::string target = followed(path);
  std::string partial;
  const Descriptor file(create_partial(target, readers == Readers::kOwner ? 0600 : 0666, partial));
  if (file.get() < 0) return failure(path, "write");
  // A file that its owner has made private stays so.
  if (exists && readers == Readers::kUsual) ::fchmod(file.get(), status.st_mode & 0777);
  // Also if the source throws.
  std::unique_ptr<const char, int (*)(const char*)> unfinished(partial.c_str(), ::unlink);
  Status written;
  RP_TRY(source([&](ByteView part) {
    if (written.ok() && !write_all(file.get(), part)) written = failure(path, "write");
  }));
  RP_TRY(written);
  if (::fsync(file.get()) != 0 || std::rename(partial.c_str(), target.c_str()) != 0)
    return failure(path, "write");
  static_cast<void>(unfinished.release());
  sync_folder_of(target);
  return {};
}

std::string user_state_folder() {
  // The XDG specification says to ignore a relative path.
  if (const char* base = std::getenv("XDG_STATE_HOME"); base != nullptr && base[0] == '/')
    return std::string(base) + "/redpoll";
  const char* home = std::getenv("HOME");
  return home != nullptr && home[0] != '\0' ? std::string(home) + "/.local/state/redpoll" : "";
}

}  // namespace redpoll

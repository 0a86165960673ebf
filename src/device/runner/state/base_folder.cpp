// Bases as files. One that is being fetched grows as HASH.base.partial, and gets its name once its hash is
// right. A process locks it only to append or to finish, so one that is paused holds no other up.
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <map>
#include <system_error>

#include "base/options.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "device/formats/sniff.h"
#include "device/protocol/sha256.h"
#include "device/runner/state/base_cache.h"

namespace redpoll::sdk {
namespace {

constexpr int64_t kDefaultFolderBudget = 4'000'000'000;
constexpr std::string_view kPartialSuffix = ".partial";

// Without the names that start with a dot.
std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> handle(::opendir(folder.c_str()), ::closedir);
  while (const dirent* entry = handle ? ::readdir(handle.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  return names;
}

// 0 for what is missing, or no plain file.
int64_t size_of_file(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

class LockedFile {
 public:
  LockedFile(const std::string& path, int flags)
      : descriptor(::open(path.c_str(), flags | O_WRONLY | O_APPEND | O_CLOEXEC, 0600)) {
    while (descriptor >= 0 && ::flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  LockedFile(const LockedFile&) = delete;
  LockedFile& operator=(const LockedFile&) = delete;
  ~LockedFile() {
    if (descriptor >= 0) ::close(descriptor);
  }

  const int descriptor;
};

class FolderOfBases final : public BaseCache {
 public:
  FolderOfBases(std::string folder, int64_t budget) : folder_(std::move(folder)), budget_(budget) {}

  Status begin(const BaseId& id) override {
    id_ = id;
    whole_ = base_path(folder_, id.sha256);
    partial_ = text(whole_, kPartialSuffix);
    if (id.bytes > budget_) {
      return Error{ErrorKind::kIo, text("the job's base has ", id.bytes,
                                        " bytes, but this device's base_budget is ", budget_)};
    }
    ::mkdir(folder_.c_str(), 0700);  // a failure shows at the first append
    // A file's time is that of its last use.
    if (is_whole()) ::utimensat(AT_FDCWD, whole_.c_str(), nullptr, 0);
    make_room();
    return {};
  }

  int64_t held() override {
    const int64_t so_far = size_of_file(partial_);  // first, as it may be renamed meanwhile
    return is_whole() ? id_.bytes : so_far;
  }

  Status append(int64_t from, ByteView bytes) override {
    if (is_whole()) return {};
    const LockedFile file(partial_, from == 0 ? O_CREAT : 0);
    if (file.descriptor < 0) return errno == ENOENT && from > 0 ? Status() : give_up();
    for (bytes = continuation(id_, ::lseek(file.descriptor, 0, SEEK_END), from, bytes); !bytes.empty();) {
      const ssize_t count = ::write(file.descriptor, bytes.data(), bytes.size());
      if (count < 0 && errno != EINTR) return give_up();
      if (count > 0) bytes = bytes.subspan(static_cast<size_t>(count));
    }
    return {};
  }

  Result<SharedBytes> finish() override {
    const LockedFile file(partial_, 0);
    const bool is_new = !is_whole();
    Result<SharedBytes> base = map_file(is_new ? partial_ : whole_, kMaxBaseBytes);
    if (!base.ok() && base.error().kind != ErrorKind::kNotFound)
      return Error{ErrorKind::kIo, "the device cannot read the base that it has stored"};
    if (!base.ok() || (is_new && id_of_base({*base}) != id_)) {
      drop();
      return wrong_hash();
    }
    if (is_new && (::fsync(file.descriptor) != 0 || ::rename(partial_.c_str(), whole_.c_str()) != 0))
      return give_up();
    ::unlink(partial_.c_str());
    return base;
  }

  void drop() override {
    ::unlink(whole_.c_str());
    ::unlink(partial_.c_str());
  }

 private:
  bool is_whole() const { return size_of_file(whole_) == id_.bytes; }

  // A process that has mapped a base goes on with it after it is deleted.
  void make_room() const {
    std::multimap<int64_t, std::pair<std::string, int64_t>> others;  // paths and sizes, by time
    int64_t total = id_.bytes;
    for (const std::string& name : names_in(folder_)) {
      const std::string hash = name.substr(0, name.find(".base"));
      const std::string path = text(folder_, "/", name);
      struct stat status {};
      if (hash == name || !is_sha256(hash) || hash == id_.sha256 || ::stat(path.c_str(), &status) != 0)
        continue;
#if defined(__APPLE__)
      const timespec time = status.st_mtimespec;
#else
      const timespec time = status.st_mtim;
#endif
      others.emplace(int64_t{time.tv_sec} * kBillion + time.tv_nsec, std::pair(path, status.st_size));
      total += status.st_size;
    }
    for (auto oldest = others.begin(); total > budget_ && oldest != others.end(); ++oldest) {
      ::unlink(oldest->second.first.c_str());
      total -= oldest->second.second;
    }
  }

  // What there is of the base goes, so that a full disk has room again for the app.
  Error give_up() const {
    const std::string cause = std::generic_category().message(errno);
    ::unlink(partial_.c_str());
    return {ErrorKind::kIo, text("the device cannot store the job's base of ", id_.bytes, " bytes: ", cause)};
  }

  std::string folder_;
  int64_t budget_;
  BaseId id_;
  std::string whole_;
  std::string partial_;
};

Result<Pieces> base_in_file(const std::string& path) {
  const SharedBytes file = RP_TRY(map_file(path, kMaxBaseBytes));
  if (!as_text(file.view).starts_with(kRedpollMagic)) return Pieces{file};
  // Its tensors lie in the mapping, and so outlast the model.
  return owned_by(file.owner, base_pieces(RP_TRY(read_mapped_redpoll(file))));
}

}  // namespace

std::unique_ptr<BaseCache> bases_in_folder(std::string folder, int64_t budget) {
  return std::make_unique<FolderOfBases>(std::move(folder), budget > 0 ? budget : kDefaultFolderBudget);
}

Result<Pieces> bundled_base(const std::string& path, const BaseId& id) {
  std::vector<std::string> files{path};
  for (const std::string& name : names_in(path)) files.push_back(text(path, "/", name));
  for (const std::string& file : files) {
    if (size_of_file(file) < id.bytes) continue;
    Result<Pieces> base = base_in_file(file);
    if (base.ok() && total_size(*base) == static_cast<uint64_t>(id.bytes) && id_of_base(*base) == id)
      return base;
  }
  return Error{ErrorKind::kNotFound, text(path, " does not have the job's base, ", id.sha256)};
}

}  // namespace redpoll::sdk

// Bases as files. One that is being fetched grows as HASH.base.partial, and gets its name once its hash is
// right. A process locks it only to append or to finish, so one that is paused holds no other up.
#include <cerrno>
#include <map>
#include <system_error>

#include "base/files.h"
#include "base/options.h"
#include "base/platform/files.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "device/formats/sniff.h"
#include "device/protocol/sha256.h"
#include "device/runner/state/base_cache.h"

namespace redpoll::sdk {
namespace {

constexpr int64_t kDefaultFolderBudget = 4'000'000'000;
constexpr std::string_view kPartialSuffix = ".partial";
constexpr std::string_view kPinSuffix = ".pins";

std::string pins_in(const std::string& path) {
  constexpr uint64_t kMaxPins = 1000;
  const Result<Bytes> content = read_file(path, kMaxPins);
  return content.ok() ? std::string(as_text(*content)) : "";
}

// 0 for what is missing, or no plain file.
int64_t size_of_file(const std::string& path) {
  const platform::FileStatus status = platform::status_of(path);
  return status.kind == platform::FileStatus::Kind::kFile ? status.size : 0;
}

platform::Descriptor open_locked(const std::string& path, platform::Access access) {
  platform::Descriptor file = platform::open_file(path, access);
  if (file.is_open()) platform::wait_for_lock(file.get());
  return file;
}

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
    platform::make_folder(folder_);  // a failure shows at the first append
    // A file's time is that of its last use.
    if (is_whole()) platform::touch(whole_);
    make_room();
    return {};
  }

  int64_t held() override {
    const int64_t so_far = size_of_file(partial_);  // first, as it may be renamed meanwhile
    return is_whole() ? id_.bytes : so_far;
  }

  Status append(int64_t from, ByteView bytes) override {
    if (is_whole()) return {};
    using enum platform::Access;
    const platform::Descriptor file = open_locked(partial_, from == 0 ? kAppendOrCreate : kAppend);
    if (!file.is_open()) return errno == ENOENT && from > 0 ? Status() : give_up();
    bytes = continuation(id_, platform::status_of(file.get()).size, from, bytes);
    return platform::write_all(file.get(), bytes) ? Status() : give_up();
  }

  Result<SharedBytes> finish() override {
    const platform::Descriptor file = open_locked(partial_, platform::Access::kAppend);
    const bool is_new = !is_whole();
    Result<SharedBytes> base = map_file(is_new ? partial_ : whole_, kMaxBaseBytes);
    if (!base.ok() && base.error().kind != ErrorKind::kNotFound)
      return Error{ErrorKind::kIo, "the device cannot read the base that it has stored"};
    if (!base.ok() || (is_new && id_of_base({*base}) != id_)) {
      base = SharedBytes();  // Windows may not remove a file that is mapped
      drop();
      return wrong_hash();
    }
    if (is_new && (!platform::sync_file(file.get()) || !platform::replace_file(partial_, whole_)))
      return give_up();
    platform::remove_file(partial_);
    return base;
  }

  void drop() override {
    platform::remove_file(whole_);
    platform::remove_file(partial_);
  }

  // Where this fails there is no folder, and so no base, or else no room for another.
  void pin(const std::string& owner, const std::string& hashes) override {
    const std::string path = text(folder_, "/", owner, kPinSuffix);
    if (pins_in(path) != hashes) (void)write_file(path, bytes_of(hashes), Readers::kOwner);
  }

 private:
  bool is_whole() const { return size_of_file(whole_) == id_.bytes; }

  // A process that has mapped a base goes on with it after it is deleted.
  void make_room() const {
    std::multimap<int64_t, std::pair<std::string, int64_t>> others;  // paths and sizes, by time
    int64_t total = id_.bytes;
    std::string pinned;
    for (const std::string& name : platform::names_in(folder_)) {
      const std::string hash = name.substr(0, name.find(".base"));
      const std::string path = text(folder_, "/", name);
      if (name.ends_with(kPinSuffix)) pinned += pins_in(path);
      if (hash == name || !is_sha256(hash) || hash == id_.sha256) continue;
      const platform::FileStatus status = platform::status_of(path);
      others.emplace(status.modified, std::pair(path, status.size));
      total += status.size;
    }
    for (auto oldest = others.begin(); total > budget_ && oldest != others.end(); ++oldest) {
      const std::string hash = oldest->second.first.substr(folder_.size() + 1, id_.sha256.size());
      if (pinned.find(hash) != std::string::npos) continue;
      platform::remove_file(oldest->second.first);
      total -= oldest->second.second;
    }
  }

  // What there is of the base goes, so that a full disk has room again for the app.
  Error give_up() const {
    const std::string cause = std::generic_category().message(errno);
    platform::remove_file(partial_);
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
  for (const std::string& name : platform::names_in(path)) files.push_back(text(path, "/", name));
  for (const std::string& file : files) {
    if (size_of_file(file) < id.bytes) continue;
    Result<Pieces> base = base_in_file(file);
    if (base.ok() && total_size(*base) == static_cast<uint64_t>(id.bytes) && id_of_base(*base) == id)
      return base;
  }
  return Error{ErrorKind::kNotFound, text(path, " does not have the job's base, ", id.sha256)};
}

}  // namespace redpoll::sdk

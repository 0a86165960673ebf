// The ready-made clock, entropy and storage.
#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <system_error>
#include <thread>

#include "base/files.h"
#include "base/hex.h"
#include "base/platform/files.h"
#include "base/platform/system.h"
#include "base/random.h"
#include "device/formats/crc32.h"
#include "device/runner/host.h"

namespace redpoll::sdk {
namespace {

constexpr uint64_t kMaxRecordBytes = uint64_t{1} << 33U;

Error failure(const std::string& subject, const char* action) {
  return {ErrorKind::kIo, text(subject, ": cannot ", action, ": ", std::generic_category().message(errno))};
}

class SystemClock final : public Clock {
 public:
  Milliseconds now() override {
    return std::chrono::duration_cast<Milliseconds>(std::chrono::system_clock::now().time_since_epoch());
  }

  void sleep(Milliseconds span, const AbortSignal& abort) override {
    constexpr Milliseconds kSlice{50};
    for (; span > Milliseconds(0) && !abort.triggered(); span -= kSlice)
      std::this_thread::sleep_for(std::min(span, kSlice));
  }
};

class FolderStorage final : public Storage {
 public:
  explicit FolderStorage(std::string folder, platform::Descriptor lock = platform::Descriptor(),
                         std::string bases = "")
      : folder_(std::move(folder) + "/"), bases_(std::move(bases)), lock_(std::move(lock)) {}

  // A kill in the middle of a write leaves one. Those that a fetching runner may be writing are `guarded`.
  void drop_partial_files(bool guarded) const {
    for (const std::string& name : platform::names_in(folder_)) {
      const bool is_guarded =
          name.starts_with("identity") || name.starts_with("spend") || name.starts_with("published");
      if (is_guarded == guarded && name.find(".record.partial-") != std::string::npos)
        platform::remove_file(folder_ + name);
    }
  }

  std::shared_ptr<void> lock() override {
    // Only a shared storage can lack its folder, which is made when it is first needed.
    if (!lock_.is_open()) platform::make_folder(folder_);
    auto file = std::make_shared<platform::Descriptor>(
        platform::open_file(folder_ + "records.lock", platform::Access::kAppendOrCreate));
    if (file->is_open()) platform::wait_for_lock(file->get());
    drop_partial_files(true);
    return file;
  }

  Result<std::optional<Bytes>> read(const std::string& key) override {
    Result<Bytes> content = read_file(path_of(key), kMaxRecordBytes);
    if (content.ok()) return std::move(*content);
    if (content.error().kind == ErrorKind::kNotFound) return std::nullopt;
    return content.error();
  }

  Status write(const std::string& key, ByteView content) override {
    return write_file(path_of(key), content, Readers::kOwner);
  }

  Status remove(const std::string& key) override {
    const std::string path = path_of(key);
    if (!platform::remove_file(path)) return errno == ENOENT ? Status() : failure(path, "remove");
    platform::sync_folder(folder_);
    return {};
  }

  std::string base_folder() const override { return bases_; }

 private:
  std::string path_of(const std::string& key) const { return folder_ + key + ".record"; }

  std::string folder_;
  std::string bases_;
  platform::Descriptor lock_;
};

// The id that the first of a user's devices drew.
Result<std::string> default_device_id() {
  const std::string path = user_state_folder() + "/default-id";
  constexpr size_t kMaxId = 128;
  const Result<Bytes> stored = read_file(path, kMaxId);
  if (stored.ok()) return std::string(as_text(*stored));
  if (stored.error().kind != ErrorKind::kNotFound) return stored.error();
  std::array<std::byte, 12> drawn{};
  RP_TRY(system_entropy(drawn));
  std::string id = "device-" + to_hex(drawn);
  RP_TRY(write_file(path, bytes_of(id), Readers::kOwner));
  return id;
}

// The cache of bases is within `home`. It is apart from the bases of simulations, which must never be
// dropped.
Result<std::shared_ptr<Storage>> open_folder(const std::string& folder, const std::string& home,
                                             bool only_fetches) {
  if (folder.empty()) return invalid("the state folder needs a name");
  for (size_t end = 0; end != std::string::npos;) {
    end = folder.find_first_of(platform::kPathSeparators, end + 1);
    if (!platform::make_folder(folder.substr(0, end)) && end == std::string::npos && errno != EEXIST)
      return failure(folder, "make the state folder");
  }
  platform::Descriptor lock = platform::open_folder_lock(folder);
  if (!lock.is_open()) return failure(folder, "open the state folder");
  if (!only_fetches && !platform::try_lock(lock.get()))
    return Error{ErrorKind::kIo, text(folder, ": another device is using this state folder")};
  // A sticky folder, such as /tmp, is everyone's by design. The records are their owner's even there.
  constexpr unsigned kSticky = 01000;
  if (const unsigned mode = platform::status_of(lock.get()).mode; mode != 0 && (mode & kSticky) == 0)
    platform::set_mode(lock.get(), mode & 0700U);
  auto storage = std::make_shared<FolderStorage>(folder, std::move(lock), home + "/base-cache");
  if (!only_fetches) storage->drop_partial_files(false);
  return storage;
}

}  // namespace

std::shared_ptr<Clock> system_clock() { return std::make_shared<SystemClock>(); }

Status system_entropy(std::span<std::byte> out) {
  return platform::fill_with_entropy(out) ? Status() : failure("the system", "give random numbers");
}

Result<std::shared_ptr<Storage>> folder_storage(const std::string& folder, bool only_fetches) {
  return open_folder(folder, folder, only_fetches);
}

Status use_default_storage(Host& host, std::string server, const std::string& job, const std::string& device,
                           bool only_fetches) {
  const auto folder_of = [device](const std::string& url, const std::string& job_name) {
    std::string name = device.empty() ? "device" : device;
    std::ranges::replace_if(
        name, [](unsigned char character) { return character > 'z' || std::isalnum(character) == 0; }, '-');
    return text(user_state_folder(), "/", name, "-",
                crc32_of(bytes_of(text(url, "\n", job_name, "\n", device))));
  };
  if (const size_t at = server.find("://localhost:"); at != std::string::npos && device.empty())
    server.replace(at, std::string_view("://localhost").size(), "://127.0.0.1");
  // A slash at the end names the same server, but release 0.1.0 gave it a folder of its own.
  while (server.ends_with('/') && !platform::can_read(folder_of(server, job))) server.pop_back();
  Result<std::shared_ptr<Storage>> storage =
      user_state_folder().empty() ? invalid("neither XDG_STATE_HOME nor HOME is set")
                                  : open_folder(folder_of(server, job), user_state_folder(), only_fetches);
  if (!storage.ok()) {
    // One with an id would enrol with a credential that it then loses, and could never use that id again.
    if (!device.empty()) return storage.error().within("the device needs a state folder");
    if (host.log) {
      host.log(Severity::kWarning,
               text(storage.error().message, "; this is a new device that keeps no state, ",
                    "until it is given an id or a state folder of its own"));
    }
    return {};
  }
  host.storage = std::move(*storage);
  if (device.empty()) host.default_device = RP_TRY(default_device_id());
  host.shared_storage = std::make_shared<FolderStorage>(text(
      user_state_folder(), "/spend-", RandomKey().with(device.empty() ? host.default_device : device).at(0)));
  host.storage_of_job = [folder_of, server](const std::string& other) -> std::shared_ptr<Storage> {
    // It is not locked, as that job may still be running.
    const std::string folder = folder_of(server, other);
    return platform::can_read(folder) ? std::make_shared<FolderStorage>(folder) : nullptr;
  };
  return {};
}

}  // namespace redpoll::sdk

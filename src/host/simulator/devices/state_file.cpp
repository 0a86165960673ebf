#include "host/simulator/devices/state_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "device/data/tables/cells.h"
#include "device/formats/crc32.h"

namespace redpoll {
namespace {

constexpr std::string_view kStateStem = "device-state-";
constexpr std::string_view kStateExtension = ".bin";

std::string numbered_state_path(const std::string& folder, int64_t number) {
  return text(folder, "/", kStateStem, number, kStateExtension);
}

std::string partial_state_path(const std::string& folder) { return folder + "/device-state.partial"; }

// Many systems keep /tmp in memory, which would undo the budget.
std::string folder_for_spilling() {
  const char* named = std::getenv("TMPDIR");
  if (named != nullptr && *named != 0) return named;
  return ::access("/var/tmp", W_OK | X_OK) == 0 ? "/var/tmp" : "/tmp";
}

// `call` is pread or pwrite. If the file ends first, errno is 0.
template <class Byte, class Call>
bool transfer_at(Call call, int descriptor, std::span<Byte> bytes, int64_t offset) {
  constexpr size_t kMaxBytesPerCall = size_t{1} << 30U;
  while (!bytes.empty()) {
    errno = 0;
    const ssize_t count = call(descriptor, bytes.data(), std::min(bytes.size(), kMaxBytesPerCall), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    bytes = bytes.subspan(static_cast<size_t>(count));
    offset += count;
  }
  return true;
}

Error cannot_with_state(const std::string& path, std::string_view action) {
  const std::string reason = std::generic_category().message(errno);
  return {ErrorKind::kIo, text(path, ": cannot ", action, " the devices' state: ", reason)};
}

}  // namespace

StateFile::StateFile(std::string folder, std::string path, int descriptor)
    : folder_(std::move(folder)), path_(std::move(path)), descriptor_(descriptor) {}

StateFile::~StateFile() {
  if (!folder_.empty() && number_ == 0) remove_partial(folder_);
}

Result<std::unique_ptr<StateFile>> StateFile::create(const std::string& folder) {
  const std::string path = folder.empty() ? folder_for_spilling() : partial_state_path(folder);
  std::string temporary = path + "/redpoll-XXXXXX";
  const int descriptor = folder.empty() ? ::mkostemp(temporary.data(), O_CLOEXEC)
                                        : ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) return cannot_with_state(path, "write");
  if (folder.empty()) platform::remove_file(temporary);
  platform::try_lock(descriptor);
  return std::unique_ptr<StateFile>(new StateFile(folder, path, descriptor));
}

Result<std::unique_ptr<StateFile>> StateFile::open(const std::string& folder, int64_t number) {
  const std::string path = numbered_state_path(folder, number);
  const int writable = ::open(path.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC);
  const int descriptor = writable >= 0 ? writable : ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0)
    return invalid(cannot_with_state(path, "read").message, "; the checkpoint needs this file");
  std::unique_ptr<StateFile> file(new StateFile(folder, path, descriptor));
  file->number_ = number;
  struct stat status {};
  if (::fstat(descriptor, &status) != 0) return file->cannot("read");
  file->end_ = status.st_size;
  file->may_write_ = writable >= 0 && status.st_nlink == 1 && platform::try_lock(descriptor);
  // A copy of the folder may have lost its permissions.
  if (file->may_write_) platform::set_mode(descriptor, 0600);
  return file;
}

void StateFile::remove_partial(const std::string& folder) {
  platform::remove_file(partial_state_path(folder));
}

void StateFile::remove_all_but(const std::string& folder, int64_t number) {
  for (const std::string& name : platform::names_in(folder)) {
    if (!name.starts_with(kStateStem) || !name.ends_with(kStateExtension)) continue;
    const std::optional<int64_t> found = parse_integer(
        name.substr(kStateStem.size(), name.size() - kStateStem.size() - kStateExtension.size()));
    if (found && *found != number) platform::remove_file(numbered_state_path(folder, *found));
  }
}

Result<std::vector<StateFile::Record>> StateFile::adopt(const std::vector<Place>& places) {
  std::vector<Place> in_order = places;
  std::ranges::sort(in_order, {}, &Place::offset);
  int64_t used = 0;
  for (const Place& place : in_order) {
    if (place.offset < used || place.size <= 0 || place.size > end_ - place.offset) return damage();
    if (place.offset > used) release(used, place.offset - used);
    used = place.offset + place.size;
  }
  end_ = used;
  std::vector<Record> records;
  records.reserve(places.size());
  for (const Place& place : places) records.push_back(record_at(place));
  return records;
}

Result<StateFile::Record> StateFile::write(ByteView content) {
  const int64_t size = std::ssize(content);
  Record record = record_at({allocate(size), size, crc32_of(content)});
  if (!transfer_at(::pwrite, descriptor_.get(), content, record->offset)) return cannot("write");
  return record;
}

Result<Bytes> StateFile::read(const Place& place) const {
  Bytes content(static_cast<size_t>(place.size));
  const bool is_whole = transfer_at(::pread, descriptor_.get(), std::span(content), place.offset);
  if (is_whole && crc32_of(content) == place.checksum) return content;
  is_damaged_ = true;
  return is_whole || errno == 0 ? damage() : cannot("read");
}

Result<int64_t> StateFile::make_durable() {
  if (is_damaged_) return damage();
  if (!platform::sync_file(descriptor_.get())) {
    is_damaged_ = true;  // the system may have dropped what it could not write, and will not say so again
    return cannot("write");
  }
  if (number_ > 0) {
    if (platform::can_read(path_)) return number_;
    return cannot("find");
  }
  int64_t number = 1;
  while (platform::status_of(numbered_state_path(folder_, number)).kind !=
         platform::FileStatus::Kind::kMissing)
    ++number;
  if (!platform::replace_file(path_, numbered_state_path(folder_, number))) return cannot("write");
  platform::sync_folder(folder_);
  path_ = numbered_state_path(folder_, number);
  return number_ = number;
}

void StateFile::trim() {
  const std::lock_guard lock(mutex_);
  platform::truncate_file(descriptor_.get(), end_);
}

StateFile::Record StateFile::record_at(const Place& place) {
  return {new Place(place), [this](const Place* freed) {
            release(freed->offset, freed->size);
            delete freed;
          }};
}

// In the smallest gap that is large enough, or else at the end.
int64_t StateFile::allocate(int64_t size) {
  const std::lock_guard lock(mutex_);
  const auto best = gaps_by_size_.lower_bound({size, 0});
  if (best == gaps_by_size_.end()) return std::exchange(end_, end_ + size);
  const auto [room, offset] = *best;
  remove_gap(offset, room);
  if (room > size) {
    gaps_.emplace(offset + size, room - size);
    gaps_by_size_.emplace(room - size, offset + size);
  }
  return offset;
}

void StateFile::release(int64_t offset, int64_t size) {
  const std::lock_guard lock(mutex_);
  if (const auto after = gaps_.find(offset + size); after != gaps_.end()) {
    size += after->second;
    remove_gap(after->first, after->second);
  }
  if (const auto after = gaps_.lower_bound(offset); after != gaps_.begin()) {
    if (const auto [start, room] = *std::prev(after); start + room == offset) {
      remove_gap(start, room);
      offset = start;
      size += room;
    }
  }
  if (offset + size == end_) {
    end_ = offset;
  } else {
    gaps_.emplace(offset, size);
    gaps_by_size_.emplace(size, offset);
  }
}

void StateFile::remove_gap(int64_t offset, int64_t size) {
  gaps_.erase(offset);
  gaps_by_size_.erase({size, offset});
}

Error StateFile::cannot(std::string_view action) const { return cannot_with_state(path_, action); }

Error StateFile::damage() const {
  return invalid(path_, ": the devices' state is damaged",
                 number_ > 0 ? ", or is not from the same moment as the checkpoint" : "");
}

}  // namespace redpoll

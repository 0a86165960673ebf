#include "device/runner/state/download.h"

#include <algorithm>
#include <charconv>
#include <utility>
#include "device/formats/crc32.h"

namespace redpoll::sdk {
namespace {

constexpr int64_t kRoomForErrorBody = 1 << 16;

}  // namespace

std::optional<int64_t> number_in_header(const Headers& headers, std::string_view name,
                                        std::string_view prefix) {
  for (const auto& [key, value] : headers) {
    if (lower_case(key) != name || !value.starts_with(prefix)) continue;
    int64_t number = 0;
    if (std::from_chars(value.data() + prefix.size(), value.data() + value.size(), number).ec == std::errc())
      return number;
  }
  return std::nullopt;
}

std::string tag_of(const protocol::Download& file) {
  return text(file.path, " ", file.bytes, " ", file.crc32);
}

void Download::begin(const protocol::Download& file) {
  std::string tag = tag_of(file);
  if (tag == tag_) return;
  forget();
  file_ = file;
  bool is_same = true;
  for (std::optional<Record> part; (part = records_.find(key_of(parts_))); ++parts_) {
    is_same = is_same && part->note("file") == tag && part->note("from") == text(bytes_.size());
    if (is_same) append_bytes(bytes_, part->content);
  }
  if (!is_same) forget();
  tag_ = std::move(tag);
}

Request Download::request() const {
  Request request{"GET", file_.path};
  // A proxy may pass over the range and send all.
  request.max_reply_bytes = static_cast<uint64_t>(file_.bytes + kRoomForErrorBody);
  const int64_t end = std::min(file_.bytes, std::ssize(bytes_) + kRangeBytes);
  if (!bytes_.empty() || end < file_.bytes)
    request.headers.emplace_back("Range", text("bytes=", bytes_.size(), "-", end - 1));
  return request;
}

bool Download::take(Response& response) {
  const int64_t had = std::ssize(bytes_);
  const int64_t from = response.status == 200
                           ? 0
                           : number_in_header(response.headers, "content-range", "bytes ").value_or(had);
  Bytes& fresh = response.body;
  if (from < 0 || from > had || from + std::ssize(fresh) <= had) return false;
  fresh.erase(fresh.begin(), fresh.begin() + (had - from));
  if (had + std::ssize(fresh) < file_.bytes) {
    const Status stored =
        records_.write(key_of(parts_), Tree::Table{{"file", tag_}, {"from", text(had)}}, fresh);
    records_.tolerate(stored);
    if (stored.ok()) ++parts_;
  }
  // The size that a server states is believed only once it has sent a range's worth.
  if (had + std::ssize(fresh) >= kRangeBytes) bytes_.reserve(static_cast<size_t>(file_.bytes));
  append_bytes(bytes_, fresh);
  return true;
}

Result<Bytes> Download::finish() {
  Bytes bytes = std::move(bytes_);
  forget();
  if (std::ssize(bytes) == file_.bytes && crc32_of(bytes) == file_.crc32) return bytes;
  return invalid("the model is damaged: ", quote(file_.path),
                 " does not have the checksum that its task states");
}

// From the last, so that a kill leaves none that cannot be found.
void Download::forget() {
  while (parts_ > 0) records_.tolerate(records_.remove(key_of(--parts_)));
  bytes_ = Bytes();
  tag_.clear();
}

std::optional<Bytes> StoredPrograms::find(const std::string& tag) {
  std::optional<Record> stored = records_.find(program_key_);
  has_other_ = stored && stored->note("file") != tag;
  if (has_other_) stored = records_.find(candidate_key_);
  const bool is_found = stored && stored->note("file") == tag;
  is_candidate_ = has_other_ && is_found;
  return is_found ? std::optional(std::move(stored->content)) : std::nullopt;
}

void StoredPrograms::add(const std::string& tag, Bytes& program) {
  is_candidate_ = has_other_;
  records_.tolerate(
      records_.write(is_candidate_ ? candidate_key_ : program_key_, Tree::Table{{"file", tag}}, program));
}

void StoredPrograms::settle(bool has_run) {
  if (!std::exchange(is_candidate_, false)) return;
  if (std::optional<Record> candidate = has_run ? records_.find(candidate_key_) : std::nullopt)
    records_.tolerate(records_.write(program_key_, candidate->notes, candidate->content));
  records_.tolerate(records_.remove(candidate_key_));
}

void StoredPrograms::forget() {
  records_.tolerate(records_.remove(program_key_));
  records_.tolerate(records_.remove(candidate_key_));
}

}  // namespace redpoll::sdk

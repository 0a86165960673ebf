// Getting a task's base: from the app's bundle, from the cache, from the job's other URL, or from the server.
#include "device/protocol/sha256.h"
#include "device/runner/machine.h"
#include "device/task/memory.h"

namespace redpoll::sdk {
namespace {

// Larger than other files' ranges, since a base is, and each range costs a round trip.
constexpr int64_t kBaseRangeBytes = 4 << 20;
constexpr int64_t kMaxDamagedBases = 3;
constexpr int64_t kMaxSilencesOfCopy = 3;

Verdict no_room(const Error& error) { return {Verdict::kCannotFetch, error.message, "disk"}; }

}  // namespace

BaseCache& Runner::Machine::bases() {
  if (!bases_) {
    const std::string folder = host_.storage ? host_.storage->base_folder() : "";
    bases_ = !kHasFiles || folder.empty() ? bases_in_records(records_, options_.base_budget)
                                          : bases_in_folder(folder, options_.base_budget);
  }
  return *bases_;
}

Verdict Runner::Machine::begin_base() {
  const BaseId& id = task_.base->id;
  if (kHasFiles && !options_.bundled_base.empty()) {
    Result<Pieces> bundled = bundled_base(options_.bundled_base, id);
    if (bundled.ok()) {
      base_ = std::move(*bundled);
      return fetch_next();
    }
    log(Severity::kInfo, bundled.error().message);
  }
  const std::string folder = host_.storage ? host_.storage->base_folder() : "";
  if (folder.empty() && options_.memory_ceiling > 0 && id.bytes > options_.memory_ceiling)
    return {Verdict::kCannotFetch, too_much_memory(id.bytes, options_.memory_ceiling).message, "memory"};
  if (const Status begun = bases().begin(id); !begun.ok()) return no_room(begun.error());
  // Otherwise a model that is of no use offline would replace the kept one.
  if (options_.only_fetches && records_.has_storage() && !bases_->is_stored())
    return no_room(
        invalid("its base has ", id.bytes, " bytes, which is more than this device's base_budget"));
  is_fetching_base_ = true;
  if (bases_->held() >= id.bytes) return finish_base();
  log(Severity::kInfo, text("fetching the job's base of ", id.bytes, " bytes"));
  return {Verdict::kTask};
}

Request Runner::Machine::base_request() {
  const protocol::BaseDownload& base = *task_.base;
  base_asked_from_ = std::min(bases_->held(), base.id.bytes - 1);
  const int64_t last = std::min(base.id.bytes, base_asked_from_ + kBaseRangeBytes) - 1;
  // A proxy may pass over the range and send all.
  Request request{.method = "GET",
                  .path = base.path,
                  .headers = {{"Range", text("bytes=", base_asked_from_, "-", last)}},
                  .max_reply_bytes = static_cast<uint64_t>(base.id.bytes) + kMaxReplyBytes};
  if (base.url.empty()) return request;
  const size_t path_start = base.url.find('/', base.url.find("://") + 3);
  request.origin = base.url.substr(0, path_start);
  request.path = base.url.substr(path_start);
  return request;
}

Verdict Runner::Machine::take_base(const Response& response) {
  const int64_t from =
      response.status == 200
          ? 0
          : number_in_header(response.headers, "content-range", "bytes ").value_or(base_asked_from_);
  const bool is_new = (response.status == 200 || response.status == 206) && from >= 0 &&
                      from <= base_asked_from_ && from + std::ssize(response.body) > base_asked_from_;
  if (is_new) {
    if (const Status kept = bases_->append(from, response.body); !kept.ok()) return no_room(kept.error());
    return bases_->held() >= task_.base->id.bytes ? finish_base() : Verdict{Verdict::kTask};
  }
  if (task_.base->url.empty()) {
    if (response.failure) return {Verdict::kUnavailable, response.failure->message};
    return malformed_reply(response, invalid("it has none of the bytes that were asked for"));
  }
  // The device's own network may be down, which is no reason to send all devices to the server.
  const bool may_pass = response.failure && response.failure->kind != ErrorKind::kInvalid;
  if (may_pass && attempts_ + 1 < kMaxSilencesOfCopy)
    return {Verdict::kUnavailable, response.failure->message};
  leave_copy_of_base(response.failure.value_or(invalid("it answered HTTP ", response.status)));
  return {Verdict::kTask};
}

void Runner::Machine::leave_copy_of_base(const Error& cause) {
  warn(cause.within("the base will come from the server, and not from the job's devices.base_url"));
  failed_base_url_ = std::exchange(task_.base->url, "");
}

Verdict Runner::Machine::finish_base() {
  Result<SharedBytes> base = checked_base();
  if (!base.ok())
    return base.error().kind == ErrorKind::kIo ? no_room(base.error()) : fetch_base_again(base.error());
  base_ = {std::move(*base)};
  return fetch_next();
}

Verdict Runner::Machine::fetch_base_again(const Error& damage) {
  if (++damaged_bases_ >= kMaxDamagedBases) return {Verdict::kCannotFetch, damage.message, "failed"};
  // Only a base that has just come from there tells against the other URL.
  const bool is_from_copy = std::exchange(base_asked_from_, -1) >= 0 && !task_.base->url.empty();
  is_from_copy ? leave_copy_of_base(damage) : warn(damage.within("it is fetched again"));
  return fetch_next();
}

// For a program that did not load. Reading it checks only the checksums, which cannot tell whose fault that
// is.
bool Runner::Machine::drop_base_if_damaged() {
  const Pieces base = std::exchange(base_, {});
  if (base.empty() || id_of_base(base) == task_.base->id) return false;
  if (bases_) bases_->drop();
  return true;
}

}  // namespace redpoll::sdk

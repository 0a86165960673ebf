#include "services/server/core/job_parts/kept_versions.h"

#include "device/formats/crc32.h"
#include "device/protocol/payloads.h"
#include "services/server/core/publication.h"

namespace redpoll {
namespace {

constexpr int64_t kCachedBytes = 16 << 20;
constexpr int64_t kMaxUnscored = 64;  // versions that wait for an evaluation which has fallen behind

// The early versions that a job keeps beside its latest ones: 0, and for each power of two the latest odd
// multiple of it. So they lie ever further apart into the past, and none is wanted again once it is dropped.
std::vector<int64_t> thinned_history(int64_t latest) {
  std::vector<int64_t> versions = {0};
  for (int64_t step = 1; step <= latest; step *= 2) versions.push_back(latest - (latest - step) % (2 * step));
  return versions;
}

bool is_offered(const Publication& publication, int64_t version) {
  return publication.version() == version ||
         (publication.candidate && publication.candidate->version == version);
}

}  // namespace

Result<WeightsFile> KeptVersions::file(int64_t version, const JobPackage* packed_for) {
  const std::pair key(version, packed_for != nullptr);
  if (const auto found = cache_.find(key); found != cache_.end()) return found->second;
  // A file that is still being sent stays, or the next device would get a copy of its own.
  int64_t cached = 0;
  for (const auto& entry : cache_) cached += entry.second.size;
  const Result<Publication> publication = publication_of(store_);
  std::erase_if(cache_, [&](const auto& entry) {
    // A published one is fetched at any time, a range with each request.
    if (publication.ok() && !entry.first.second && is_offered(*publication, entry.first.first)) return false;
    const bool is_idle = entry.second.bytes.use_count() == 1;
    if (!is_idle || (cached <= kCachedBytes && entry.first.first + 2 > store_.state().version)) return false;
    cached -= entry.second.size;
    return true;
  });
  std::optional<WeightsFile> stored = store_.weights_file(version, true);
  if (!stored) {
    const bool is_damaged = store_.damage().versions().contains(version);
    return Error{ErrorKind::kNotFound, text("version ", version, " of the model is ",
                                            is_damaged ? "damaged: it fails its checksum" : "not kept")};
  }
  if (packed_for == nullptr) return cache_[key] = *stored;
  const NamedTensors weights = RP_TRY(weights_in(*stored->bytes, packed_for->layout));
  const auto packed = std::make_shared<const Bytes>(protocol::encode_packed_weights(
      weights, packed_for->layout, packed_for->aggregation.download, version));
  return cache_[key] = {.bytes = packed, .size = std::ssize(*packed), .crc32 = crc32_of(*packed)};
}

// Every reason to keep a version is here.
std::vector<int64_t> KeptVersions::unwanted(const Coordinator& coordinator) const {
  // A damaged job's settings or best version may be unknown, and any version may be what is left to save.
  const Result<Publication> publication = publication_of(store_);
  if (store_.damage().to_job() || !publication.ok()) return {};
  const JobState state = store_.state();
  std::vector<int64_t> spared = thinned_history(state.version);
  spared.insert(spared.end(), publication->ever.begin(), publication->ever.end());
  spared.push_back(store_.best_version().value_or(state.version));
  spared.push_back(coordinator.scored_version(state).value_or(state.version));
  if (steering_.rolled_back_at() > store_.last_scored_version() && !definition_.evaluation_sha256.empty())
    spared.push_back(steering_.rolled_back_at());
  const int64_t every = definition_.job.evaluation.every;
  for (int64_t i = 0; i < kMaxUnscored && !definition_.evaluation_sha256.empty(); ++i) {
    const int64_t due = (state.version / every - i) * every;
    if (due > store_.last_scored_version().value_or(-1)) spared.push_back(due);
  }
  std::vector<int64_t> versions =
      store_.unused_versions(state.version + 1 - definition_.job.federation.keep_versions);
  std::erase_if(versions, [&](int64_t version) { return std::ranges::count(spared, version) > 0; });
  return versions;
}

void KeptVersions::drop_old(const Coordinator& coordinator) {
  const std::pair progress(store_.state().version, store_.last_scored_version().value_or(-1));
  if (std::exchange(dropped_at_, progress) == progress) return;
  if (!database_.others_may_write() || !unwanted(coordinator).empty()) {
    // Decided again under the lock, as another replica may have just made one of them the best.
    const Transaction transaction = database_.lock();
    for (const int64_t version : unwanted(coordinator)) store_.drop_version(transaction, version);
  }
  std::erase_if(cache_, [&](const auto& entry) { return !store_.weights_file(entry.first.first, false); });
}

void KeptVersions::drop_large_files() {
  std::erase_if(cache_, [&](const auto& entry) {
    const auto& [version, is_packed] = entry.first;
    // The store finds the latest file again for as long as anyone holds it.
    const bool is_latest = version == store_.state().version;
    return entry.second.size >= kTooLargeForSpares &&
           (is_latest ? !is_packed : entry.second.bytes.use_count() == 1);
  });
}

void KeptVersions::clear_cache() {
  cache_.clear();
  dropped_at_ = {-1, -1};
}

}  // namespace redpoll

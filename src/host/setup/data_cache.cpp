#include "host/setup/data_cache.h"

#include <algorithm>

#include "host/digest/digest.h"
#include "host/readers/load.h"

namespace redpoll {
namespace {

constexpr size_t kMaxCachedDatasets = 8;

std::string request_text(DataRequest request) {
  return to_json(Tree::List{request.source, static_cast<int>(request.part), request.is_private,
                            request.options.is_format_1, reinterpret_cast<uintptr_t>(request.table.get()),
                            write_options(options_of(request.options))});
}

Model without_weights(const Model& model) {
  return {.training = model.training,
          .evaluation = model.evaluation,
          .loss = model.loss,
          .other_losses = model.other_losses,
          .data = model.data};
}

}  // namespace

Result<LoadedData> DataCache::load(const DataRequest& request) {
  Entry wanted{request_text(request), without_weights(*request.model), {}};
  // Held while reading, since the other threads are most likely after the same.
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.request == wanted.request && entry.model == wanted.model;
  });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    wanted.data = RP_TRY(load_data(request));
    entries_.push_front(std::move(wanted));
    if (entries_.size() > kMaxCachedDatasets) entries_.pop_back();
  }
  return entries_.front().data;
}

Result<std::string> DataCache::hash(const std::string& key, const ByteSource& source) {
  const std::lock_guard lock(mutex_);
  std::string& known = hashes_[key];
  if (known.empty()) known = RP_TRY(sha256_of_source(source));
  return known;
}

Result<LoadedData> load_through(DataCache* cache, const DataRequest& request) {
  return cache != nullptr ? cache->load(request) : load_data(request);
}

}  // namespace redpoll

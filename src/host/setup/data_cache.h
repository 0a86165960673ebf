// Keeps data that has been read, so that the runs of a sweep read it once.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "base/pieces.h"
#include "host/readers/request.h"

namespace redpoll {

/// Any threads may use it at once. It holds the few data sets that were last asked for.
class DataCache {
 public:
  /// As `load_data`, for a job's request: one with a model.
  Result<LoadedData> load(const DataRequest& request);
  /// The SHA-256 of a source, which is read only the first time that `key` is asked for.
  Result<std::string> hash(const std::string& key, const ByteSource& source);

 private:
  // With all of a model that a reader may look at, which leaves out only its weights.
  struct Entry {
    std::string request;
    Model model;
    LoadedData data;
  };

  std::mutex mutex_;
  std::list<Entry> entries_;  // the latest first
  std::map<std::string, std::string> hashes_;
};

/// `cache` may be null.
Result<LoadedData> load_through(DataCache* cache, const DataRequest& request);

}  // namespace redpoll

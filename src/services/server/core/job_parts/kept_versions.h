// The versions of a job's model whose weights are kept: which ones stay, and a cache of their files.
#pragma once

#include <map>

#include "host/coordinator/coordinator.h"
#include "services/server/core/package.h"
#include "services/server/store/job_store.h"

namespace redpoll {

class KeptVersions {
 public:
  KeptVersions(Database& database, JobStore& store, const JobDefinition& definition, const Steering& steering)
      : database_(database), store_(store), definition_(definition), steering_(steering) {}

  /// As safetensors, or with `packed_for` in that package's compressed form for downloads. Recent versions
  /// come from memory. Not found, if the version is not kept or is damaged.
  Result<WeightsFile> file(int64_t version, const JobPackage* packed_for = nullptr);
  /// Deletes the versions that are no longer wanted. It takes the lock only if there are some.
  void drop_old(const Coordinator& coordinator);
  /// From the cache, of those that are cheap to get again.
  void drop_large_files();
  void clear_cache();

 private:
  std::vector<int64_t> unwanted(const Coordinator& coordinator) const;

  Database& database_;
  JobStore& store_;
  const JobDefinition& definition_;
  const Steering& steering_;
  std::map<std::pair<int64_t, bool>, WeightsFile> cache_;  // by version, and whether packed
  std::pair<int64_t, int64_t> dropped_at_ = {-1, -1};      // the latest and the last scored version then
};

}  // namespace redpoll

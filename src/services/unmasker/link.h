// The client through which a server calls the unmaskers of its jobs, for secure aggregation.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "services/http/client.h"
#include "services/unmasker/messages.h"

namespace redpoll::unmasker {

/// Any threads may call it. All but `enqueue_check` wait for the network. An error is of kind `kIo` if a
/// retry may succeed, and otherwise one that an operator must mend.
class Link {
 public:
  struct Access {
    std::string token;
    std::string ca_file;
    bool allow_plain_http = false;  // beyond loopback
  };

  /// Why a seed will never be released; empty if it will.
  using Verdict = Result<std::string>;

  /// The check of one update's seed.
  struct SeedCheck {
    std::string url;
    MaskingTerms terms;
    SealedSeed seed;
    std::optional<Verdict> verdict;
  };

  explicit Link(Access access) : access_(std::move(access)) {}

  /// Whether the unmasker takes these terms.
  Status probe(const std::string& url, const MaskingTerms& terms);

  /// Queues a check, which is dropped if the caller lets go of it.
  std::shared_ptr<SeedCheck> enqueue_check(SeedCheck seed_check);
  /// Sends it in one batch with the job's other queued checks, so that the unmasker's latency does not bound
  /// the rate of uploads. Only one thread may call this.
  Verdict wait_for_verdict(SeedCheck& seed_check);

  /// The sum of the masks of a round's seeds.
  Result<std::vector<int64_t>> release(const std::string& url, const SeedRequest& request);

  /// Has it wipe what it keeps of the noise of a job that has ended after so many rounds.
  Status forget(const std::string& url, const MaskingTerms& terms, int64_t rounds);

 private:
  struct Peer {
    HttpClient client;
    std::optional<Error> failure;  // of the latest request, if it may pass
    std::chrono::steady_clock::time_point failed_at;
  };

  Result<HttpReply> send(const std::string& url, HttpRequest request, const SeedRequest& body);
  Result<std::vector<std::string>> check(const std::string& url, const SeedRequest& request);

  Access access_;
  std::mutex peers_mutex_;
  std::map<std::string, Peer> peers_;  // by URL
  std::mutex queue_mutex_;
  std::vector<std::weak_ptr<SeedCheck>> queue_;
};

}  // namespace redpoll::unmasker

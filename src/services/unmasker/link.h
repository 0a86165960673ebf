// A server's side of its unmaskers.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "services/http/client.h"
#include "services/unmasker/messages.h"

namespace redpoll::unmasker {

/// Any threads may call it. All but `ask` wait for the network. An error is of kind `kIo` if it may pass, and
/// otherwise one that an operator must mend.
class Link {
 public:
  struct Access {
    std::string token;
    std::string ca_file;
    bool allow_plain_http = false;  // beyond loopback
  };

  /// Why a seed will never be released; empty if it will.
  using Verdict = Result<std::string>;

  struct Question {
    std::string url;
    MaskingTerms terms;
    SealedSeed seed;
    std::optional<Verdict> verdict;
  };

  explicit Link(Access access) : access_(std::move(access)) {}

  /// Whether the unmasker takes these terms.
  Status probe(const std::string& url, const MaskingTerms& terms);

  /// Questions that have gathered by the time that one is needed go together, so a slow line does not bound
  /// the rate of uploads. One thread alone may call `verdict_on`.
  std::shared_ptr<Question> ask(Question question);
  Verdict verdict_on(Question& question);

  Result<std::vector<int64_t>> release(const std::string& url, const SeedRequest& request);

 private:
  struct Peer {
    HttpClient client;
    std::optional<Error> failure;  // the latest, which stands for a moment without another try
    std::chrono::steady_clock::time_point failed_at;
  };

  Result<Bytes> send(const std::string& url, HttpRequest request, const SeedRequest& body);
  Result<std::vector<std::string>> check(const std::string& url, const SeedRequest& request);

  Access access_;
  std::mutex sending_;
  std::map<std::string, Peer> peers_;
  std::mutex asking_;
  std::vector<std::weak_ptr<Question>> questions_;
};

}  // namespace redpoll::unmasker

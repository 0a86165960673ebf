#include "services/unmasker/link.h"

#include <cstring>

namespace redpoll::unmasker {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// After a failure that may pass, requests fail at once for so long, so that a queue of them drains quickly.
constexpr std::chrono::milliseconds kRetryPause{200};
constexpr size_t kMaxBatch = 1000;
constexpr size_t kMaxMessage = 300;
constexpr std::string_view kEarlierReleaseLacksRoute = "this is an unmasker, and has no such route";

Result<HttpReply> successful(Result<HttpReply> reply, bool is_vouched) {
  if (!reply.ok()) return reply;
  if (reply->cut) return *reply->cut;
  if (reply->status == 200) return reply;
  const Error error = reply->refusal();
  if (is_vouched && error.message == kEarlierReleaseLacksRoute) {
    return unsupported(
        "it is of an earlier release, which cannot add this job's noise. Have its operator upgrade it, or "
        "set "
        "masking.adds_noise = false for the server to add the noise");
  }
  return Error{error.kind, error.message.empty() ? text("it answers with HTTP status ", reply->status)
                                                 : error.message.substr(0, kMaxMessage)};
}

Error not_an_unmasker() { return invalid("it does not answer as a Redpoll unmasker does"); }

}  // namespace

Result<HttpReply> Link::send(const std::string& url, HttpRequest request, const SeedRequest& body) {
  const std::lock_guard lock(peers_mutex_);
  if (!peers_.contains(url)) {
    HttpClient client = RP_TRY(HttpClient::create(
        {.server = url, .ca_file = access_.ca_file, .allow_plain_http = access_.allow_plain_http}));
    peers_.emplace(url, Peer{std::move(client)});
  }
  Peer& peer = peers_.at(url);
  if (peer.failure && Clock::now() < peer.failed_at + kRetryPause) return *peer.failure;
  const std::string json = encode(body);
  request.method = "POST";
  // An earlier release would pass over the terms that it does not know, and add other noise. It has no /v2.
  request.path = (body.terms.is_vouched() ? "/v2" : "/v1") + request.path;
  request.headers = {{"Content-Type", "application/json"}, {"Authorization", "Bearer " + access_.token}};
  request.body = bytes_of(json);
  Result<HttpReply> answer = successful(peer.client.send(request), body.terms.is_vouched());
  peer.failure.reset();
  if (!answer.ok() && answer.error().kind == ErrorKind::kIo) {
    peer.failure = answer.error();
    peer.failed_at = Clock::now();
  }
  return answer;
}

Result<std::vector<std::string>> Link::check(const std::string& url, const SeedRequest& request) {
  const Tree answer =
      RP_TRY(
          send(url, {.path = "/check", .max_reply_bytes = kMaxRequestBytes, .stall_timeout = 10s}, request))
          .json();
  const auto* objections = answer.find_as<Tree::List>("objections");
  if (objections == nullptr || objections->size() != request.seeds.size()) return not_an_unmasker();
  std::vector<std::string> messages;
  for (const Tree& objection : *objections) messages.emplace_back(objection.optional_string("message"));
  return messages;
}

Status Link::probe(const std::string& url, const MaskingTerms& terms) {
  RP_TRY(check(url, {.terms = terms}));
  return {};
}

Status Link::forget(const std::string& url, const MaskingTerms& terms, int64_t rounds) {
  RP_TRY(send(
      url,
      {.path = text("/forget?rounds=", rounds), .max_reply_bytes = kMaxRequestBytes, .stall_timeout = 10s},
      {.terms = terms}));
  return {};
}

std::shared_ptr<Link::SeedCheck> Link::enqueue_check(SeedCheck seed_check) {
  auto kept = std::make_shared<SeedCheck>(std::move(seed_check));
  const std::lock_guard lock(queue_mutex_);
  queue_.push_back(kept);
  return kept;
}

Link::Verdict Link::wait_for_verdict(SeedCheck& seed_check) {
  while (!seed_check.verdict) {
    std::vector<std::shared_ptr<SeedCheck>> batch;
    SeedRequest request{.terms = seed_check.terms};
    {
      const std::lock_guard lock(queue_mutex_);
      std::erase_if(queue_, [&](const std::weak_ptr<SeedCheck>& waiting) {
        const std::shared_ptr<SeedCheck> other = waiting.lock();
        if (!other) return true;
        if (other->terms.job_id != seed_check.terms.job_id || batch.size() == kMaxBatch) return false;
        batch.push_back(other);
        request.seeds.push_back(other->seed);
        return true;
      });
    }
    const Result<std::vector<std::string>> messages = check(seed_check.url, request);
    for (size_t i = 0; i < batch.size(); ++i)
      batch[i]->verdict = messages.ok() ? Verdict((*messages)[i]) : Verdict(messages.error());
  }
  return *seed_check.verdict;
}

Result<std::vector<int64_t>> Link::release(const std::string& url, const SeedRequest& request) {
  constexpr uint64_t kForRefusal = 4096;
  const auto count = static_cast<size_t>(request.terms.narrow + request.terms.wide);
  // The unmasker is silent while it makes and stores the noise.
  constexpr size_t kNumbersInASecond = 100'000;
  const HttpRequest asking{.path = "/release",
                           .max_reply_bytes = sizeof(int64_t) * count + kForRefusal,
                           .stall_timeout = 60s + std::chrono::seconds(count / kNumbersInASecond)};
  const Bytes body = RP_TRY(send(url, asking, request)).body;
  if (body.size() != sizeof(int64_t) * count) return not_an_unmasker();
  std::vector<int64_t> masks(count);
  std::memcpy(masks.data(), body.data(), body.size());
  return masks;
}

}  // namespace redpoll::unmasker

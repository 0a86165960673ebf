#include "services/unmasker/link.h"

#include <cstring>

#include "base/tree.h"

namespace redpoll::unmasker {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kRest{200};
constexpr size_t kMostAtOnce = 1000;

Tree json_in(ByteView body) {
  Result<Tree> tree = parse_json(as_text(body), kMaxRequestBytes);
  return tree.ok() ? std::move(*tree) : Tree();
}

Result<Bytes> body_of(Result<HttpReply> reply) {
  if (!reply.ok()) return reply.error();
  if (reply->cut) return *reply->cut;
  if (reply->status == 200) return std::move(reply->body);
  const Tree body = json_in(reply->body);
  const std::string* message =
      body.find("error") != nullptr ? body.find("error")->find_as<std::string>("message") : nullptr;
  constexpr size_t kLongest = 300;
  return Error{reply->status >= 500 || reply->status == 429 ? ErrorKind::kIo : ErrorKind::kInvalid,
               message != nullptr ? message->substr(0, kLongest)
                                  : text("it answers with HTTP status ", reply->status)};
}

Error not_an_unmasker() { return invalid("it does not answer as a Redpoll unmasker does"); }

}  // namespace

Result<Bytes> Link::send(const std::string& url, HttpRequest request, const SeedRequest& body) {
  const std::lock_guard lock(sending_);
  if (!peers_.contains(url)) {
    HttpClient client = RP_TRY(HttpClient::create(
        {.server = url, .ca_file = access_.ca_file, .allow_plain_http = access_.allow_plain_http}));
    peers_.emplace(url, Peer{std::move(client)});
  }
  Peer& peer = peers_.at(url);
  if (peer.failure && Clock::now() < peer.failed_at + kRest) return *peer.failure;
  const std::string json = encode(body);
  request.method = "POST";
  request.headers = {{"Content-Type", "application/json"}, {"Authorization", "Bearer " + access_.token}};
  request.body = bytes_of(json);
  Result<Bytes> answer = body_of(peer.client.send(request));
  peer.failure.reset();
  if (!answer.ok() && answer.error().kind == ErrorKind::kIo) {
    peer.failure = answer.error();
    peer.failed_at = Clock::now();
  }
  return answer;
}

Result<std::vector<std::string>> Link::check(const std::string& url, const SeedRequest& request) {
  const Tree answer =
      json_in(RP_TRY(send(url, {.path = "/v1/check", .patience = std::chrono::seconds(10)}, request)));
  const auto* objections = answer.find_as<Tree::List>("objections");
  if (objections == nullptr || objections->size() != request.seeds.size()) return not_an_unmasker();
  std::vector<std::string> messages;
  for (const Tree& objection : *objections) {
    const auto* message = objection.find_as<std::string>("message");
    messages.push_back(message != nullptr ? *message : "");
  }
  return messages;
}

Status Link::probe(const std::string& url, const MaskingTerms& terms) {
  RP_TRY(check(url, {terms}));
  return {};
}

std::shared_ptr<Link::Question> Link::ask(Question question) {
  auto kept = std::make_shared<Question>(std::move(question));
  const std::lock_guard lock(asking_);
  questions_.push_back(kept);
  return kept;
}

Link::Verdict Link::verdict_on(Question& question) {
  while (!question.verdict) {
    std::vector<std::shared_ptr<Question>> batch;
    SeedRequest request{question.terms};
    {
      const std::lock_guard lock(asking_);
      std::erase_if(questions_, [&](const std::weak_ptr<Question>& waiting) {
        const std::shared_ptr<Question> other = waiting.lock();
        if (!other) return true;
        if (other->terms.job_id != question.terms.job_id || batch.size() == kMostAtOnce) return false;
        batch.push_back(other);
        request.seeds.push_back(other->seed);
        return true;
      });
    }
    const Result<std::vector<std::string>> messages = check(question.url, request);
    for (size_t i = 0; i < batch.size(); ++i)
      batch[i]->verdict = messages.ok() ? Verdict((*messages)[i]) : Verdict(messages.error());
  }
  return *question.verdict;
}

Result<std::vector<int64_t>> Link::release(const std::string& url, const SeedRequest& request) {
  constexpr uint64_t kForRefusal = 4096;
  const auto count = static_cast<size_t>(request.terms.narrow + request.terms.wide);
  const Bytes body = RP_TRY(
      send(url, {.path = "/v1/release", .max_reply_bytes = sizeof(int64_t) * count + kForRefusal}, request));
  if (body.size() != sizeof(int64_t) * count) return not_an_unmasker();
  std::vector<int64_t> masks(count);
  std::memcpy(masks.data(), body.data(), body.size());
  return masks;
}

}  // namespace redpoll::unmasker

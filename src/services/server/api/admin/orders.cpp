#include "services/server/api/admin/orders.h"

#include <algorithm>
#include <limits>

#include "services/common/secrets.h"
#include "services/server/api/admin/admin_routes.h"

namespace redpoll::admin {
namespace {

constexpr size_t kMaxIdempotencyKey = 128;

// A job may be called by its name or by its id, so only the path's last segment counts.
std::string hash_of_order(const http::Request& request) {
  return sha256_hex(
      bytes_of(text(request.method, ' ', request.path.back(), ' ', as_text(request.body.view))));
}

}  // namespace

Answer once(const http::Request& request, ServedJob& job,
            const std::function<Answer(const Transaction&)>& order) {
  const std::optional<std::string_view> key = request.header("idempotency-key");
  if (key && (key->empty() || key->size() > kMaxIdempotencyKey))
    return invalid("an Idempotency-Key must have 1 to ", kMaxIdempotencyKey, " bytes");
  const Transaction transaction = job.lock();
  if (!key) return order(transaction);
  DoneOrder done{hash_of_order(request)};
  if (std::optional<DoneOrder> before = job.events().order(*key)) {
    if (before->request_hash == done.request_hash) return http::json_response(std::move(before->reply));
    return invalid("this Idempotency-Key was used for another order; make a new one for each order");
  }
  Answer answer = order(transaction);
  if (answer.response.status != 200 || answer.slow_work || answer.loop_work || answer.other_work)
    return answer;
  for (const SharedBytes& piece : answer.response.body) done.reply += as_text(piece.view);
  job.events().put_order(transaction, *key, done);
  answer.waits = true;
  return answer;
}

Result<Tree> body_with(const http::Request& request, std::initializer_list<std::string_view> keys) {
  Tree body = RP_TRY(parse_json(as_text(request.body.view)).within("the body"));
  if (body.as<Tree::Table>() == nullptr) return invalid("the body must be a JSON object");
  for (const Tree::Entry& entry : *body.as<Tree::Table>()) {
    if (std::ranges::find(keys, entry.first) == keys.end())
      return invalid("the body may hold only ", join(std::vector<std::string>(keys.begin(), keys.end())),
                     ", but has ", quote(entry.first));
  }
  return body;
}

Result<std::string_view> signatures_in(const Tree& body) {
  if (body.find_non_null("signatures") != nullptr && body.find_as<std::string>("signatures") == nullptr)
    return invalid("'signatures' must be text, with one on each line");
  return body.optional_string("signatures");
}

Answer list_events(const Call& call, ServedJob& job) {
  const int64_t first = RP_TRY(parse_count(call.request.argument("from").value_or("1"), "from", 0,
                                           std::numeric_limits<int64_t>::max()));
  Tree::List events;
  for (JobEvent& event : job.events().list(first)) {
    events.emplace_back(Tree::Table{{"number", event.number},
                                    {"time_ms", event.time.count()},
                                    {"version", event.version},
                                    {"kind", std::move(event.kind)},
                                    {"summary", std::move(event.summary)},
                                    {"detail", std::move(event.detail)}});
  }
  return Answer::at_once(reply_with(Tree::Table{{"events", std::move(events)}}));
}

}  // namespace redpoll::admin

#include "device/capi/host.h"

namespace redpoll::capi {
namespace {

// The app gets it as `const`, so it cannot trigger it.
redpoll_abort lend(const sdk::AbortSignal& signal) {
  return {{std::shared_ptr<void>(), const_cast<sdk::AbortSignal*>(&signal)}};
}

// For a callback that has no way to fail. If it throws all the same, the caller's default stands.
void call_plainly(Body<redpoll_status> callback) { static_cast<void>(call_back("host", callback)); }

// The app's storage and clock. Where it leaves out a callback of the clock, the system's serves.
class AppHost final : public sdk::Storage, public sdk::Clock {
 public:
  AppHost(const redpoll_host& host, std::shared_ptr<User> user) : host_(host), user_(std::move(user)) {}

  Result<std::optional<Bytes>> read(const std::string& key) override {
    Bytes content;
    const Status status =
        call_back("read", [&] { return host_.read(user_->get(), key.c_str(), outer(&content)); });
    if (status.ok()) return std::optional(std::move(content));
    if (status.error().kind == ErrorKind::kNotFound) return std::optional<Bytes>();
    return status.error();
  }

  Status write(const std::string& key, ByteView content) override {
    return call_back("write",
                     [&] { return host_.write(user_->get(), key.c_str(), content.data(), content.size()); });
  }

  Status remove(const std::string& key) override {
    Status status = call_back("remove", [&] { return host_.remove(user_->get(), key.c_str()); });
    if (!status.ok() && status.error().kind == ErrorKind::kNotFound) return {};
    return status;
  }

  sdk::Milliseconds now() override {
    sdk::Milliseconds time = system_->now();
    if (host_.now_ms) call_plainly([&] { time = sdk::Milliseconds(host_.now_ms(user_->get())); });
    return time;
  }

  void sleep(sdk::Milliseconds span, const sdk::AbortSignal& abort) override {
    if (!host_.sleep_ms) return system_->sleep(span, abort);
    const redpoll_abort lent = lend(abort);
    call_plainly([&] { host_.sleep_ms(user_->get(), span.count(), &lent); });
  }

 private:
  redpoll_host host_;
  std::shared_ptr<User> user_;
  std::shared_ptr<sdk::Clock> system_ = sdk::system_clock();
};

}  // namespace

Exchange::Exchange(const sdk::Request& request) : response_{{}, request.max_reply_bytes} {
  for (const auto& [name, value] : request.headers) headers_.push_back({name.c_str(), value.c_str()});
  request_ = {.method = request.method.c_str(),
              .path = request.path.c_str(),
              .headers = headers_.data(),
              .header_count = headers_.size(),
              .body = request.body.data(),
              .body_size = request.body.size(),
              .max_reply_bytes = request.max_reply_bytes,
              .timeout_ms = request.timeout.count(),
              .origin = request.origin.empty() ? nullptr : request.origin.c_str()};
}

sdk::Response Exchange::finish(const Status& sent) {
  sdk::Response& reply = response_.response;
  if (!reply.failure && !sent.ok()) reply.failure = sent.error();
  if (!reply.failure && reply.status == 0)
    reply.failure = invalid("transport callback: it set no HTTP status");
  return std::move(reply);
}

sdk::Response AppTransport::send(const sdk::Request& request, const sdk::AbortSignal& abort) {
  Exchange exchange(request);
  const redpoll_abort lent = lend(abort);
  return exchange.finish(call_back("transport", [&] {
    return transport_.send(transport_.user, exchange.request(), &lent, exchange.response());
  }));
}

Result<sdk::Host> host_of(const redpoll_host& host, const std::shared_ptr<User>& user) {
  static_assert(REDPOLL_LOG_DEBUG == int(sdk::Severity::kDebug) &&
                REDPOLL_LOG_ERROR == int(sdk::Severity::kError));
  const auto app = std::make_shared<AppHost>(host, user);
  sdk::Host made{.clock = app};
  if (host.read || host.write || host.remove) {
    if (!host.read || !host.write || !host.remove)
      return invalid("a host needs all of read, write and remove, or none");
    made.storage = app;
  }
  if (host.may_train) {
    made.may_train = [callback = host.may_train, user] {
      bool may = false;
      call_plainly([&] { may = callback(user->get()); });
      return may;
    };
  }
  if (host.log) {
    made.log = [callback = host.log, user](sdk::Severity severity, std::string_view message) {
      call_plainly(
          [&] { callback(user->get(), static_cast<int32_t>(severity), std::string(message).c_str()); });
    };
  }
  if (host.entropy) {
    made.entropy = [callback = host.entropy, user](std::span<std::byte> out) {
      return call_back("entropy", [&] { return callback(user->get(), out.data(), out.size()); });
    };
  }
  return made;
}

Result<std::shared_ptr<sdk::Dataset>> AppDataSource::get_dataset(std::string_view type,
                                                                 sdk::Context& context) {
  redpoll_context lent(context, *abort);
  const std::string name(type);
  redpoll_dataset* made = nullptr;
  RP_TRY(
      call_back("get_dataset", [&] { return source_.get_dataset(user.get(), name.c_str(), &lent, &made); }));
  return made == nullptr ? nullptr : std::unique_ptr<redpoll_dataset>(made)->dataset;
}

}  // namespace redpoll::capi

using namespace redpoll;
using namespace redpoll::capi;

redpoll_status redpoll_response_set_status(redpoll_response* response, int32_t http_status) {
  return guard(RP_NEEDS(response), [&]() -> Status {
    if (http_status < 100 || http_status > 999) return invalid(http_status, " is not an HTTP status");
    response->response.status = http_status;
    return {};
  });
}

redpoll_status redpoll_response_add_header(redpoll_response* response, const char* name, const char* value) {
  return guard(RP_NEEDS(response, name, value),
               [&] { response->response.headers.emplace_back(name, value); });
}

redpoll_status redpoll_response_append(redpoll_response* response, const void* data, size_t size) {
  return guard(RP_NEEDS(response), [&]() -> Status {
    const ByteView more = RP_TRY(bytes_at(data, size));
    sdk::Response& reply = response->response;
    if (!reply.failure && response->max_bytes > 0 && size > response->max_bytes - reply.body.size()) {
      reply.failure = Error{ErrorKind::kIo, text("the reply has more than ", response->max_bytes, " bytes")};
    }
    if (reply.failure) return *reply.failure;
    // If memory runs out and the app carries on, a body with a gap must not pass for a whole one.
    reply.failure = Error{ErrorKind::kIo, "out of memory"};
    append_bytes(reply.body, more);
    reply.failure.reset();
    return {};
  });
}

redpoll_status redpoll_response_mark_unsent(redpoll_response* response) {
  return guard(RP_NEEDS(response), [&] { response->response.is_unsent = true; });
}

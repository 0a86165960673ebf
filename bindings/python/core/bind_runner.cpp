// The device's runner, with Python as its host.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "base/server_url.h"
#include "bindings.h"
#include "device/runner/runner.h"
#include "device_adapters.h"
#include "device_call.h"
#include "strategy.h"

namespace redpoll::python {
namespace {

using sdk::AbortSignal;
using sdk::Milliseconds;

nb::tuple request_to_python(const sdk::Request& request) {
  nb::dict headers;
  for (const auto& [name, value] : request.headers) headers[to_str(name)] = to_str(value);
  return nb::make_tuple(to_str(request.method), to_str(request.path), headers, to_bytes(request.body),
                        request.max_reply_bytes, request.timeout.count(), to_str(request.origin));
}

/// From what the package's `encode_response` gives.
sdk::Response response_from(nb::handle parts) {
  sdk::Response response;
  response.status = nb::cast<int>(parts.attr("status"));
  for (const auto& [name, value] : nb::cast<nb::dict>(parts.attr("headers")))
    response.headers.emplace_back(nb::cast<std::string>(name), nb::cast<std::string>(value));
  append_bytes(response.body, view_of(nb::cast<nb::bytes>(parts.attr("body"))));
  if (const auto failure = nb::cast<std::optional<std::string>>(parts.attr("failure")))
    response.failure =
        Error{nb::cast<bool>(parts.attr("is_final")) ? ErrorKind::kInvalid : ErrorKind::kIo, *failure};
  response.is_unsent = nb::cast<bool>(parts.attr("is_unsent"));
  return response;
}

class BridgedTransport final : public sdk::Transport {
 public:
  sdk::Response send(const sdk::Request& request, const AbortSignal& /*abort*/) override {
    DeviceCall& call = DeviceCall::current();
    sdk::Response response;
    const Status sent = call.ask_host(
        [&] { response = response_from(call.bridge().attr("send")(request_to_python(request))); });
    if (!sent.ok()) response.failure = sent.error();
    return response;
  }
};

/// Wakes now and then for Ctrl-C.
class InterruptibleClock final : public sdk::Clock {
 public:
  Milliseconds now() override { return system_->now(); }

  void sleep(Milliseconds span, const AbortSignal& abort) override {
    const auto end = std::chrono::steady_clock::now() + span;
    while (span.count() > 0 && !abort.triggered()) {
      system_->sleep(std::min(span, kSignalInterval), abort);
      DeviceCall::current().look_for_signals();
      span = std::chrono::ceil<Milliseconds>(end - std::chrono::steady_clock::now());
    }
  }

 private:
  std::shared_ptr<sdk::Clock> system_ = sdk::system_clock();
};

sdk::Host make_host(const nb::dict& given, const sdk::RunnerOptions& options) {
  sdk::Host host;
  host.clock = std::make_shared<InterruptibleClock>();
  host.may_train = [] { return DeviceCall::current().may_train(); };
  host.log = [](sdk::Severity severity, std::string_view message) {
    DeviceCall& call = DeviceCall::current();
    (void)call.ask_host([&] { call.bridge().attr("log")(static_cast<int>(severity), to_str(message)); });
  };
  const std::string folder = to_string(nb::cast<nb::bytes>(given["state"]));
  const auto server = nb::cast<std::string>(given["default_state_for"]);
  if (!folder.empty()) host.storage = or_raise(sdk::folder_storage(folder, options.only_fetches));
  if (!server.empty())
    or_raise(sdk::use_default_storage(host, server, options.job, options.device, options.only_fetches));
  return host;
}

Result<std::string> fresh_token() {
  DeviceCall& call = DeviceCall::current();
  Result<std::string> token = std::string();
  RP_TRY(call.ask_app("token function", [&] {
    const nb::object answer = call.bridge().attr("fresh_token")();
    token = nb::cast<std::string>(answer[1]);
    if (!nb::cast<bool>(answer[0])) token = Error{ErrorKind::kIo, *token};
  }));
  return token;
}

sdk::RunnerOptions options_from(const nb::dict& given) {
  sdk::RunnerOptions options;
  or_raise(read_options(options_of(options), tree_from(given["by_name"])));
  options.only_fetches = nb::cast<bool>(given["only_fetches"]);
  options.data_source = bridged_source();
  if (nb::cast<bool>(given["renews_token"])) options.fresh_token = fresh_token;
  options.can_evaluate = nb::cast<bool>(given["can_evaluate"]);
  if (!given["model"].is_none()) options.model = nb::cast<SharedModel>(given["model"]).model;
  options.registry = nb::cast<const sdk::Registry&>(given["registry"]);
  options.in_filters = components_in<sdk::Filter>(given["in_filters"]);
  options.out_filters = components_in<sdk::Filter>(given["out_filters"]);
  options.handlers = components_in<sdk::EventHandler>(given["handlers"]);
  if (const nb::object hooks = given["strategy"]; !hooks.is_none()) {
    const auto guard = [](std::string_view /*hook*/, const std::function<void()>& work) {
      return DeviceCall::current().ask_app("strategy", work);
    };
    options.strategy = strategy_from(hooks, guard).train;
    options.strategy_name = nb::cast<std::string>(hooks.attr("name"));
  }
  return options;
}

/// The package lets one call in at a time, and none after `close`.
class BridgedRunner {
 public:
  BridgedRunner(nb::handle bridge, const nb::dict& given)
      : stop_(nb::cast<SharedSignal>(bridge.attr("stop")).signal) {
    const DeviceCall call(bridge);
    sdk::RunnerOptions options = options_from(given);
    options.abort = stop_.get();
    sdk::Host host = make_host(given, options);
    runner_ = std::make_unique<sdk::Runner>(
        or_raise(without_gil([&] { return sdk::Runner::create(std::move(options), std::move(host)); })));
  }

  nb::tuple next(nb::handle bridge) {
    sdk::Action action;
    drive(bridge, [&] { action = runner_->next(); });
    const bool has_request = action.kind == sdk::Action::kRequest;
    return nb::make_tuple(static_cast<int>(action.kind),
                          has_request ? nb::object(request_to_python(*action.request)) : nb::none(),
                          action.wait.count());
  }

  void deliver(nb::handle bridge, nb::handle parts) {
    sdk::Response response = response_from(parts);
    drive(bridge, [&] { runner_->deliver(std::move(response)); });
  }

  void work(nb::handle bridge) {
    drive(bridge, [&] { runner_->work(); });
  }

  void run(nb::handle bridge, bool once) {
    BridgedTransport transport;
    drive(bridge, [&] { once ? runner_->run_once(transport) : runner_->run(transport); });
  }

  std::optional<SharedModel> model(nb::handle bridge) {
    const DeviceCall call(bridge);
    Result<Model> latest = without_gil([&] { return runner_->model(); });
    if (!latest.ok() && latest.error().kind == ErrorKind::kNotFound) return std::nullopt;
    return SharedModel{std::make_shared<const Model>(or_raise(std::move(latest)))};
  }

  nb::tuple outcome() const {
    const sdk::Outcome& now = runner_->outcome();
    return nb::make_tuple(static_cast<int>(now.ending), to_str(now.reason),
                          now.error ? nb::object(to_str(now.error->message)) : nb::none(),
                          now.retry_after.count(), to_str(now.device), now.tasks, now.accepted, now.declined,
                          now.model_version, to_str(now.model_job_id), now.epsilon, now.turns);
  }

  void close() { runner_.reset(); }

 private:
  template <class Work>
  static void drive(nb::handle bridge, Work work) {
    const DeviceCall call(bridge);
    without_gil(work);
  }

  std::shared_ptr<AbortSignal> stop_;
  std::unique_ptr<sdk::Runner> runner_;
};

}  // namespace

void bind_runner(nb::module_& module) {
  nb::class_<BridgedRunner>(module, "Runner")
      .def(nb::init<nb::handle, const nb::dict&>())
      .def("next", &BridgedRunner::next)
      .def("deliver", &BridgedRunner::deliver)
      .def("work", &BridgedRunner::work)
      .def("run", &BridgedRunner::run)
      .def("model", &BridgedRunner::model)
      .def("outcome", &BridgedRunner::outcome)
      .def("close", &BridgedRunner::close);
  module.def("check_server", [](const std::string& url, bool allow_plain_http) {
    or_raise(check_server_url(url, allow_plain_http));
  });
}

}  // namespace redpoll::python

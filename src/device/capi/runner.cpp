// redpoll/runner.h: making a runner, and its blocking and non-blocking forms.
#include "base/server_url.h"
#include "device/capi/handles.h"
#include "device/capi/host.h"

using namespace redpoll;
using namespace redpoll::capi;

struct redpoll_runner {
  std::shared_ptr<sdk::AbortSignal> parent_abort;  // which must outlive the runner
  sdk::Runner runner;
  Gate gate;
  std::optional<Exchange> exchange;  // while the app has a request to make
  redpoll_action action{REDPOLL_ACTION_END};
  redpoll_outcome outcome{};
};

namespace {

static_assert(REDPOLL_ACTION_REQUEST == int(sdk::Action::kRequest) &&
              REDPOLL_ACTION_WORK == int(sdk::Action::kWork) &&
              REDPOLL_ACTION_WAIT == int(sdk::Action::kWait) && REDPOLL_ACTION_END == int(sdk::Action::kEnd));
static_assert(REDPOLL_PROTOCOL_FLARE == int(sdk::Protocol::kFlare));
static_assert(REDPOLL_NOT_YET == int(sdk::Ending::kNotYet) &&
              REDPOLL_FINISHED == int(sdk::Ending::kFinished) &&
              REDPOLL_STOPPED == int(sdk::Ending::kStopped) && REDPOLL_FAILED == int(sdk::Ending::kFailed));

// In the struct, zero stands for the default, which is null in a table of options.
Tree text_member(const char* given) { return given != nullptr && *given != '\0' ? Tree(given) : Tree(); }
Tree limit_member(int64_t given) { return given == 0 ? Tree() : Tree(given == REDPOLL_NO_LIMIT ? 0 : given); }
Tree time_member(int64_t given) {
  constexpr Duration kMaxTime = std::chrono::days(365);
  return given == 0 ? Tree()
                    : text(given == REDPOLL_NO_LIMIT ? 0 : std::min<int64_t>(given, kMaxTime.count()), "ms");
}

// The options that have a member of their own. Any other is given by name, in `json`.
Result<Tree> named_members(const redpoll_runner_options& given) {
  if (given.protocol != REDPOLL_PROTOCOL_REDPOLL && given.protocol != REDPOLL_PROTOCOL_FLARE)
    return unsupported("options.protocol is ", given.protocol, ", which names no protocol");
  Tree info;
  for (const redpoll_pair& pair : RP_TRY(array_of(given.info, given.info_count, "options.info"))) {
    if (!pair.name || !pair.value) return invalid("options.info has a name or a value that is null");
    info[pair.name] = pair.value;
  }
  return Tree(
      Tree::Table{{"job", text_member(given.job)},
                  {"protocol", choice_name(static_cast<sdk::Protocol>(given.protocol))},
                  {"device_id", text_member(given.device)},
                  {"token", text_member(given.token)},
                  {"info", std::move(info)},
                  {"keeps_model", given.keeps_model != 0},
                  // An empty key is refused, and not taken for none.
                  {"unmasker_key", given.unmasker_key ? Tree(given.unmasker_key) : Tree()},
                  {"min_threshold", given.min_threshold != 0 ? Tree(given.min_threshold) : Tree()},
                  {"max_clip_norm", given.max_clip_norm != 0 ? Tree(given.max_clip_norm) : Tree()},
                  {"memory_ceiling",
                   given.memory_ceiling == REDPOLL_NO_LIMIT ? Tree() : limit_member(given.memory_ceiling)},
                  {"job_timeout", time_member(given.job_timeout_ms)},
                  {"server_timeout", time_member(given.server_timeout_ms)},
                  {"failure_limit", limit_member(given.failure_limit)}});
}

// All but the data.
Result<sdk::RunnerOptions> runner_options_from(const redpoll_runner_options& given) {
  if (given.job == nullptr && given.json == nullptr) return invalid("options.job is null");
  sdk::RunnerOptions options;
  const OptionList by_name = options_of(options);
  RP_TRY(read_options(by_name, RP_TRY(named_members(given))));
  RP_TRY(read_json_options(by_name, given.json));
  options.only_fetches = given.only_fetches != 0;
  if (given.fresh_token) {
    options.fresh_token = [callback = given.fresh_token, user = given.token_user]() -> Result<std::string> {
      Bytes token;
      RP_TRY(call_back("fresh_token", [&] { return callback(user, outer(&token)); }));
      return std::string(as_text(token));
    };
  }
  if (given.model) options.model = given.model->model;
  if (given.registry) options.registry = *inner(given.registry);
  options.in_filters = RP_TRY(components_as<sdk::Filter>(given.in_filters, "options.in_filters"));
  options.out_filters = RP_TRY(components_as<sdk::Filter>(given.out_filters, "options.out_filters"));
  options.handlers = RP_TRY(components_as<sdk::EventHandler>(given.handlers, "options.handlers"));
  if (given.abort) options.abort = given.abort->signal.get();
  return options;
}

Status create(const redpoll_runner_options& given, redpoll_runner** out) {
  sdk::RunnerOptions options = RP_TRY(runner_options_from(given));

  const redpoll_data_source source = RP_TRY(read_sized(given.data_source, "data_source"));
  const auto app_source = std::make_shared<AppDataSource>(source);
  if (given.data_source) {
    if (given.training || given.held_out) return invalid("options has data sets, and a data_source too");
    if (!source.get_dataset) return invalid("data_source.get_dataset is null");
    options.data_source = app_source;
  } else if (!options.only_fetches) {
    if (!given.training && !given.training_store)
      return invalid("options needs a training set, or a data_source");
    options.data_source = sdk::source_of(given.training ? given.training->dataset : nullptr,
                                         given.held_out ? given.held_out->dataset : nullptr);
  }
  options.can_evaluate = given.held_out != nullptr || source.has_held_out != 0;

  const redpoll_host app_host = RP_TRY(read_sized(given.host, "host"));
  const auto host_user = std::make_shared<User>(app_host.user);
  sdk::Host host = RP_TRY(host_of(app_host, host_user));
  if (given.state_folder) {
    if (host.storage) return invalid("options has a state_folder, and a host with storage too");
    host.storage = RP_TRY(sdk::folder_storage(given.state_folder, options.only_fetches));
  }

  // A browser's device gets its examples from its page.
  if (sdk::kHasFiles) RP_TRY(use_stores(given, host, options));

  sdk::Runner runner = RP_TRY(sdk::Runner::create(std::move(options), std::move(host)));
  *out = new redpoll_runner{given.abort ? given.abort->signal : nullptr, std::move(runner)};
  app_source->abort = &(*out)->runner.abort_signal();
  app_source->user.adopt(source.release);
  host_user->adopt(app_host.release);
  return {};
}

Status block(redpoll_runner& runner, const redpoll_transport* transport,
             sdk::Outcome (sdk::Runner::*form)(sdk::Transport&)) {
  const redpoll_transport given = RP_TRY(read_sized(transport, "transport"));
  if (given.send == nullptr) return invalid("transport.send is null");
  if (runner.exchange) return invalid("a request is out; call redpoll_runner_deliver first");
  runner.action = {REDPOLL_ACTION_END};
  AppTransport sender(given);
  const sdk::Outcome outcome = (runner.runner.*form)(sender);
  if (outcome.ending == sdk::Ending::kStopped) return Error{ErrorKind::kCancelled, "the runner was stopped"};
  if (outcome.ending == sdk::Ending::kFailed) return outcome.error.value_or(invalid(outcome.reason));
  return {};
}

redpoll_status lend_action(const Entry& entry, redpoll_runner* runner, sdk::Action (sdk::Runner::*form)(),
                           const redpoll_action** action) {
  if (action != nullptr) *action = nullptr;
  return enter(entry, runner, [&] {
    // The app may still be reading a request that is out, so the runner is not asked until it is answered.
    if (!runner->exchange) {
      const sdk::Action next = (runner->runner.*form)();
      runner->action = {.kind = next.kind, .wait_ms = next.wait.count(), .task = next.task};
      if (next.kind == sdk::Action::kRequest) {
        runner->action.request = runner->exchange.emplace(*next.request).request();
        runner->action.response = runner->exchange->response();
      }
    }
    *action = &runner->action;
  });
}

}  // namespace

redpoll_status redpoll_check_server(const char* url, bool allow_plain_http) {
  return guard(RP_NEEDS(url), [&] { return check_server_url(url, allow_plain_http); });
}

redpoll_status redpoll_runner_create(const redpoll_runner_options* options, redpoll_runner** out) {
  if (out != nullptr) *out = nullptr;
  return guard(RP_NEEDS(options, out),
               [&]() -> Status { return create(RP_TRY(read_sized(options, "options")), out); });
}

void redpoll_runner_free(redpoll_runner* runner) { delete runner; }

redpoll_status redpoll_runner_run(redpoll_runner* runner, const redpoll_transport* transport) {
  return enter(RP_NEEDS(runner, transport), runner,
               [&] { return block(*runner, transport, &sdk::Runner::run); });
}

redpoll_status redpoll_runner_run_once(redpoll_runner* runner, const redpoll_transport* transport) {
  return enter(RP_NEEDS(runner, transport), runner,
               [&] { return block(*runner, transport, &sdk::Runner::run_once); });
}

void redpoll_runner_stop(redpoll_runner* runner) {
  guard(RP_NEEDS(runner), [&] { runner->runner.stop(); });
}

const redpoll_outcome* redpoll_runner_outcome(redpoll_runner* runner) {
  const redpoll_status status = enter(RP_NEEDS(runner), runner, [&] {
    const sdk::Outcome& now = runner->runner.outcome();
    runner->outcome = {.ending = static_cast<int32_t>(now.ending),
                       .error = now.error ? status_of(now.error->kind) : REDPOLL_OK,
                       .message = now.error ? now.error->message.c_str() : "",
                       .reason = now.reason.c_str(),
                       .device = now.device.c_str(),
                       .retry_after_ms = now.retry_after.count(),
                       .tasks = now.tasks,
                       .accepted = now.accepted,
                       .declined = now.declined,
                       .model_version = now.model_version,
                       .model_job_id = now.model_job_id.c_str(),
                       .epsilon = now.epsilon,
                       .turns = now.turns};
  });
  return status == REDPOLL_OK ? &runner->outcome : nullptr;
}

redpoll_status redpoll_runner_model(redpoll_runner* runner, redpoll_model** out) {
  return make_from(RP_NEEDS(runner, out), runner, out, [&] { return share(runner->runner.model()); });
}

redpoll_status redpoll_runner_next(redpoll_runner* runner, const redpoll_action** action) {
  return lend_action(RP_NEEDS(runner, action), runner, &sdk::Runner::next, action);
}

redpoll_status redpoll_runner_next_once(redpoll_runner* runner, const redpoll_action** action) {
  return lend_action(RP_NEEDS(runner, action), runner, &sdk::Runner::next_once, action);
}

redpoll_status redpoll_runner_deliver(redpoll_runner* runner, redpoll_status result, const char* message) {
  return enter(RP_NEEDS(runner), runner, [&]() -> Status {
    if (!runner->exchange) return invalid("no request is out; see redpoll_runner_next");
    Status sent;
    if (result != REDPOLL_OK) sent = error_of(result, message).within("the transport");
    sdk::Response response = runner->exchange->finish(sent);
    runner->exchange.reset();
    runner->runner.deliver(std::move(response));
    return {};
  });
}

redpoll_status redpoll_runner_work(redpoll_runner* runner) {
  return enter(RP_NEEDS(runner), runner, [&]() -> Status {
    if (runner->action.kind != REDPOLL_ACTION_WORK) return invalid("no work is due; see redpoll_runner_next");
    runner->runner.work();
    return {};
  });
}

#include "bridge/bridge.h"

#include <array>
#include <cmath>
#include <new>

#include "base/tree.h"
#include "bridge/options.h"
#include "bridge/store.h"
#include "device/capi/handles.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "device/runner/host.h"
#include "device/runner/runner.h"

namespace redpoll::bridge {
namespace {

PackedExamples examples_in(const Call& call) {
  const char* form = call.fields.text("form");
  return {.form = form != nullptr ? form : "", .inputs = call.first, .labels = call.second};
}

class StepHandler final : public sdk::EventHandler {
 public:
  explicit StepHandler(StepListener listener) : listener_(listener) {}

  Status handle_event(const sdk::Event& event, sdk::Context& /*context*/,
                      const sdk::AbortSignal& /*abort*/) override {
    if (event.type != sdk::kLossGenerated) return {};
    const Tree& step = event.data;
    if (listener_(RP_TRY(step.integer("epoch")), RP_TRY(step.integer("iter")), RP_TRY(step.real("loss"))))
      return {};
    return Error{ErrorKind::kCancelled, "it was cancelled"};
  }

 private:
  StepListener listener_;
};

redpoll_status save(const redpoll_model& model, Reply& reply) {
  reply.bytes = as_text(write_redpoll(*model.model));
  return REDPOLL_OK;
}

// The device's data source.
redpoll_status give_examples(void* user, const char* /*type*/, redpoll_context* context,
                             redpoll_dataset** out) {
  const auto& handle = *static_cast<const Handle*>(user);
  if (const char* failure = handle.work->fields.text("failure"))
    return redpoll_fail(REDPOLL_INVALID, failure);
  if (const redpoll_stream* stream = handle.work->stream) return redpoll_dataset_from_stream(stream, out);
  if (handle.work->first.empty()) return REDPOLL_OK;
  const redpoll_model model = capi::handle_for(context->context.model);
  RP_PASS_ON(dataset_of(&model, examples_in(*handle.work), out));
  for (size_t i = 0; const char* warning = redpoll_dataset_warning(*out, i); ++i)
    handle.host.log(handle.host.user, REDPOLL_LOG_WARNING, warning);
  return REDPOLL_OK;
}

redpoll_status give_token(void* user, redpoll_bytes* token) {
  const Call& work = *static_cast<const Handle*>(user)->work;
  if (const char* failure = work.fields.text("failure"))
    return redpoll_fail(work.fields.integer("is_offline") != 0 ? REDPOLL_IO : REDPOLL_INVALID, failure);
  return redpoll_bytes_append(token, work.first.data(), work.first.size());
}

// Takes the runner's options, `platform`, `can_evaluate`, `only_fetches`, `renews_token`, and `state_folder`
// unless the host has storage.
redpoll_status open_device(Handle& handle, const Call& call) {
  sdk::RunnerOptions checked;
  OptionList known = options_of(checked);
  // FLARE's protocol needs to know whether a request can have arrived, which these transports do not say.
  std::erase_if(known, [](const Option& option) { return option.name == "protocol"; });
  if (!sdk::kHasFiles)
    std::erase_if(known, [](const Option& option) { return option.name == "bundled_base"; });
  Result<Tree> by_name = read_app_options(call.fields, known);
  if (!by_name.ok()) return fail_with(by_name.error());
  Tree& info = (*by_name)["info"];
  if (info.find("platform") == nullptr) info["platform"] = call.fields.text("platform");
  const std::string json = to_json(*by_name);

  handle.host = call.host;
  redpoll_component handler{std::make_shared<StepHandler>(call.on_step)};
  const std::array handlers{&handler};
  const redpoll_data_source source{.struct_size = sizeof(source),
                                   .user = &handle,
                                   .get_dataset = give_examples,
                                   .has_held_out = call.fields.integer("can_evaluate")};
  const redpoll_runner_options options{
      .struct_size = sizeof(options),
      .data_source = &source,
      .host = &call.host,
      .state_folder = call.fields.text("state_folder"),
      .handlers = {handlers.data(), handlers.size()},
      .json = json.c_str(),
      .only_fetches = call.fields.integer("only_fetches"),
      .fresh_token = call.fields.integer("renews_token") != 0 ? give_token : nullptr,
      .token_user = &handle};
  redpoll_runner* runner = nullptr;
  RP_PASS_ON(redpoll_runner_create(&options, &runner));
  handle.runner.reset(runner);
  return REDPOLL_OK;
}

// Takes `once`. Gives the `kind` of the next action with its details, and how things stand.
redpoll_status next(Handle& handle, const Call& call, Reply& reply) {
  const auto next_action = call.fields.integer("once") != 0 ? redpoll_runner_next_once : redpoll_runner_next;
  RP_PASS_ON(next_action(handle.runner.get(), &handle.action));
  constexpr std::array kKinds{"request", "work", "wait", "end"};  // by REDPOLL_ACTION
  Fields& fields = reply.fields;
  fields.set("kind", kKinds[static_cast<size_t>(handle.action->kind)]);
  fields.set("wait_ms", handle.action->wait_ms);
  if (handle.action->task != nullptr) fields.set("task", handle.action->task);
  if (const redpoll_request* request = handle.action->request) {
    fields.set("method", request->method);
    fields.set("path", request->path);
    if (request->origin != nullptr) fields.set("origin", request->origin);
    fields.set("max_reply_bytes", static_cast<int64_t>(request->max_reply_bytes));
    fields.set("timeout_ms", request->timeout_ms);
    for (const redpoll_pair& header : std::span(request->headers, request->header_count))
      fields.set(text("header.", header.name), header.value);
    reply.bytes = std::string_view(static_cast<const char*>(request->body), request->body_size);
  }
  const redpoll_outcome& outcome = *redpoll_runner_outcome(handle.runner.get());
  fields.set("finished", outcome.ending == REDPOLL_FINISHED ? 1 : 0);
  if (outcome.ending == REDPOLL_FAILED) fields.set("error", outcome.error);
  fields.set("message", outcome.message);
  fields.set("reason", outcome.reason);
  fields.set("device", outcome.device);
  fields.set("retry_after_ms", outcome.retry_after_ms);
  fields.set("tasks", outcome.tasks);
  fields.set("accepted", outcome.accepted);
  fields.set("declined", outcome.declined);
  fields.set("turns", outcome.turns);
  // As both Kotlin and JavaScript read it.
  fields.set("epsilon", std::isinf(outcome.epsilon) ? "Infinity" : to_json(outcome.epsilon));
  return REDPOLL_OK;
}

// Takes `status`, each `header.NAME` and the body, as far as they came; after a failure also its `message`.
redpoll_status deliver(Handle& handle, const Call& call) {
  // The response remembers for itself if one of these fails.
  redpoll_response* response = handle.action->response;
  if (const int64_t status = call.fields.integer("status"); status > 0)
    redpoll_response_set_status(response, static_cast<int32_t>(status));
  for (const auto& [name, value] : call.fields.under("header."))
    redpoll_response_add_header(response, name, value);
  redpoll_response_append(response, call.first.data(), call.first.size());
  const char* message = call.fields.text("message");
  return redpoll_runner_deliver(handle.runner.get(), message != nullptr ? REDPOLL_IO : REDPOLL_OK, message);
}

// Gives the `version` and the `job_id` of the device's model, and its file. Nothing if it has none.
redpoll_status device_model(Handle& handle, Reply& reply, bool as_file = true) {
  const redpoll_outcome& outcome = *redpoll_runner_outcome(handle.runner.get());
  if (outcome.model_version < 0) return REDPOLL_OK;
  reply.fields.set("version", outcome.model_version);
  reply.fields.set("job_id", outcome.model_job_id);
  redpoll_model* made = nullptr;
  RP_PASS_ON(redpoll_runner_model(handle.runner.get(), &made));
  Owned<redpoll_model> model(made, redpoll_model_free);
  if (as_file) return save(*model, reply);
  handle.model = std::move(model);
  handle.runner.reset();
  return REDPOLL_OK;
}

// Takes examples. Without any, the task is declined for want of data; with a `failure`, for that. Gives the
// latest model's file, if the device keeps one. For the task "@token" it takes the token's bytes, or a
// `failure` and `is_offline`, and gives nothing.
redpoll_status work(Handle& handle, const Call& call, Reply& reply) {
  handle.work = &call;
  const bool is_for_token =
      handle.action->task != nullptr && std::string_view(handle.action->task) == sdk::kTokenWork;
  RP_PASS_ON(redpoll_runner_work(handle.runner.get()));
  return is_for_token ? REDPOLL_OK : device_model(handle, reply);
}

// A seed may be any 64 bits.
Option seed_option(int64_t& seed) {
  return {"seed", IntegerField{&seed, std::numeric_limits<int64_t>::min()}};
}

// Gives its `name`, the count of its `classes`, each `class.N`, and the JSON of its `description`.
redpoll_status describe(const Model& model, Reply& reply) {
  const DataDescription& data = model.data;
  reply.fields.set("name", model.name);
  reply.fields.set("classes", std::ssize(data.classes));
  for (size_t i = 0; i < data.classes.size(); ++i) reply.fields.set(text("class.", i), data.classes[i]);
  reply.fields.set("description", to_json(tree_of(data)));
  return REDPOLL_OK;
}

// Turns a device's handle into that of its model, if it has one, so that the weights are not copied.
redpoll_status become_model(Handle& handle, Reply& reply) {
  RP_PASS_ON(device_model(handle, reply, false));
  return handle.model ? describe(*handle.model->model, reply) : REDPOLL_OK;
}

// Takes a file's content, or else a built-in model's `name` and the option `seed`. Describes it.
redpoll_status open_model(Handle& handle, const Call& call, Reply& reply) {
  int64_t seed = 0;
  if (const Result<Tree> read = read_app_options(call.fields, {seed_option(seed)}); !read.ok())
    return fail_with(read.error());
  redpoll_model* model = nullptr;
  const char* name = call.fields.text("name");
  RP_PASS_ON(name != nullptr ? redpoll_model_builtin(name, static_cast<uint64_t>(seed), &model)
                             : redpoll_model_from_bytes(call.first.data(), call.first.size(), &model));
  handle.model.reset(model);
  return describe(*model->model, reply);
}

// Takes examples, the training options and the option `seed`. Gives the mean `loss`.
redpoll_status train(Handle& handle, const Call& call, Reply& reply) {
  LocalTraining checked;
  int64_t seed = 0;
  OptionList known = options_of(checked);
  known.push_back(seed_option(seed));
  Result<Tree> by_name = read_app_options(call.fields, known);
  if (!by_name.ok()) return fail_with(by_name.error());
  std::erase_if(std::get<Tree::Table>(by_name->value),
                [](const auto& entry) { return entry.first == "seed"; });
  const std::string json = to_json(*by_name);

  redpoll_dataset* dataset = nullptr;
  RP_PASS_ON(call.stream != nullptr ? redpoll_dataset_from_stream(call.stream, &dataset)
                                    : dataset_of(handle.model.get(), examples_in(call), &dataset));
  if (dataset == nullptr) return redpoll_fail(REDPOLL_INVALID, "there are no rows to train on");
  const Owned<redpoll_dataset> owned(dataset, redpoll_dataset_free);
  redpoll_component handler{std::make_shared<StepHandler>(call.on_step)};
  const std::array handlers{&handler};
  const redpoll_train_options options{.struct_size = sizeof(options),
                                      .seed = static_cast<uint64_t>(seed),
                                      .handlers = {handlers.data(), handlers.size()},
                                      .json = json.c_str()};
  double loss = 0;
  RP_PASS_ON(redpoll_model_train(handle.model.get(), dataset, &options, &loss));
  reply.fields.set("loss", to_json(loss));
  return REDPOLL_OK;
}

// Takes examples, and the option `top_k`.
redpoll_status answer(Handle& handle, const Call& call, Reply& reply) {
  int64_t top_k = PredictOptions().top_k;
  const Option option{"top_k", IntegerField{&top_k, 1, kMaxNextTokens}};
  if (const Result<Tree> read = read_app_options(call.fields, {option}); !read.ok())
    return fail_with(read.error());
  return predict(handle.model.get(), examples_in(call), top_k, reply.fields, reply.bytes);
}

redpoll_status dispatch(Handle& handle, const Call& call, Reply& reply) {
  const std::string_view name = call.fields.text("call");
  if (name == "check_server")
    return redpoll_check_server(call.fields.text("url"), call.fields.integer("allow_plain_http") != 0);
  if (name == "open_device") return open_device(handle, call);
  if (name == "next") return next(handle, call, reply);
  if (name == "deliver") return deliver(handle, call);
  if (name == "work") return work(handle, call, reply);
  if (name == "device_model") return device_model(handle, reply);
  if (sdk::kHasFiles && name == "become_model") return become_model(handle, reply);
  if (name == "open_model") return open_model(handle, call, reply);
  if (name == "train") return train(handle, call, reply);
  if (name == "predict") return answer(handle, call, reply);
  if (name == "tokenize") return tokenize(handle.model.get(), examples_in(call), reply.bytes);
  if (name == "save") return save(*handle.model, reply);
  if (name.starts_with("store_")) return call_store(handle, call, reply);
  if (name != "stop")
    return redpoll_fail(REDPOLL_UNSUPPORTED, "the native library is of another release than its wrapper");
  redpoll_runner_stop(handle.runner.get());
  return REDPOLL_OK;
}

}  // namespace

Reply perform(Handle& handle, const Call& call) {
  Reply reply;
  redpoll_status status = REDPOLL_OK;
  try {
    status = dispatch(handle, call, reply);
  } catch (const std::bad_alloc&) {
    status = redpoll_fail(REDPOLL_OUT_OF_MEMORY, "out of memory");
  }
  if (status == REDPOLL_OK) return reply;
  reply = {};
  reply.fields.set("failure", status);
  reply.fields.set("message", redpoll_last_error());
  return reply;
}

}  // namespace redpoll::bridge

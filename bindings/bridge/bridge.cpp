#include "bridge/bridge.h"

#include <array>

namespace redpoll::bridge {
namespace {

// The listener must outlive it.
redpoll_status handler_for(StepListener& listener, Owned<redpoll_component>& handler) {
  redpoll_callbacks callbacks{sizeof(callbacks), &listener};
  callbacks.handle_event = [](void* user, const redpoll_event* event, redpoll_context*) -> redpoll_status {
    if (std::string_view(event->type) != "loss_generated") return REDPOLL_OK;
    const auto at = [&](const char* key) { return redpoll_value_find(event->data, key); };
    const bool goes_on = (*static_cast<StepListener*>(user))(redpoll_value_integer(at("epoch"), 0),
                                                             redpoll_value_integer(at("iter"), 0),
                                                             redpoll_value_number(at("loss"), 0));
    return goes_on ? REDPOLL_OK : redpoll_fail(REDPOLL_CANCELLED, "it was cancelled");
  };
  redpoll_component* made = nullptr;
  RP_PASS_ON(redpoll_component_create(&callbacks, &made));
  handler.reset(made);
  return REDPOLL_OK;
}

redpoll_status file_of(const redpoll_model* model, std::string& file) {
  redpoll_bytes* bytes = nullptr;
  RP_PASS_ON(redpoll_model_to_bytes(model, &bytes));
  file = view_of(Owned<redpoll_bytes>(bytes, redpoll_bytes_free).get());
  return REDPOLL_OK;
}

void describe(const redpoll_request& request, Fields& fields) {
  fields.set("method", request.method);
  fields.set("path", request.path);
  fields.set("max_reply_bytes", static_cast<int64_t>(request.max_reply_bytes));
  fields.set("timeout_ms", request.timeout_ms);
  for (size_t i = 0; i < request.header_count; ++i)
    fields.set(std::string("header.") + request.headers[i].name, request.headers[i].value);
}

void describe(const redpoll_outcome& outcome, Fields& fields) {
  fields.set("ending", outcome.ending);
  fields.set("error", outcome.error);
  fields.set("message", outcome.message);
  fields.set("reason", outcome.reason);
  fields.set("device", outcome.device);
  fields.set("tasks", outcome.tasks);
  fields.set("accepted", outcome.accepted);
  fields.set("declined", outcome.declined);
}

}  // namespace

std::string_view view_of(const redpoll_bytes* bytes) {
  return {static_cast<const char*>(redpoll_bytes_data(bytes)), redpoll_bytes_size(bytes)};
}

redpoll_status Device::open(const Fields& settings, const redpoll_host& host, StepListener on_step) {
  on_step_ = std::move(on_step);
  host_ = host;
  Owned<redpoll_component> handler(nullptr, redpoll_component_free);
  RP_PASS_ON(handler_for(on_step_, handler));
  const std::array handlers{handler.get()};
  std::vector<redpoll_pair> info;
  settings.for_each("info.", [&](const char* name, const char* value) { info.push_back({name, value}); });
  const redpoll_data_source source{sizeof(source), this, nullptr, give_examples,
                                   settings.integer("can_evaluate")};
  const redpoll_runner_options options{.struct_size = sizeof(options),
                                       .job = settings.text("job"),
                                       .token = settings.text("token"),
                                       .device = settings.text("device"),
                                       .info = info.data(),
                                       .info_count = info.size(),
                                       .data_source = &source,
                                       .host = &host,
                                       .state_folder = settings.text("state_folder"),
                                       .handlers = {handlers.data(), handlers.size()},
                                       .memory_ceiling = settings.integer("memory_ceiling"),
                                       .keeps_model = settings.integer("keeps_model"),
                                       .unmasker_key = settings.text("unmasker_key"),
                                       .min_threshold = settings.integer("min_threshold"),
                                       .max_clip_norm = settings.number("max_clip_norm")};
  redpoll_runner* runner = nullptr;
  RP_PASS_ON(redpoll_runner_create(&options, &runner));
  runner_.reset(runner);
  return REDPOLL_OK;
}

redpoll_status Device::give_examples(void* user, const char* /*type*/, redpoll_context* context,
                                     redpoll_dataset** out) {
  const auto& device = *static_cast<const Device*>(user);
  if (device.failure_ != nullptr) return redpoll_fail(REDPOLL_INVALID, device.failure_);
  if (device.examples_.inputs.empty()) return REDPOLL_OK;
  redpoll_model* model = nullptr;
  RP_PASS_ON(redpoll_context_model(context, &model));
  RP_PASS_ON(dataset_of(Owned<redpoll_model>(model, redpoll_model_free).get(), device.examples_, out));
  for (size_t i = 0; const char* warning = redpoll_dataset_warning(*out, i); ++i) {
    if (device.host_.log != nullptr) device.host_.log(device.host_.user, REDPOLL_LOG_WARNING, warning);
  }
  return REDPOLL_OK;
}

redpoll_status Device::next(Fields& action) {
  RP_PASS_ON(redpoll_runner_next(runner_.get(), &action_));
  action.set("kind", action_->kind);
  action.set("wait_ms", action_->wait_ms);
  if (action_->kind == REDPOLL_ACTION_REQUEST) describe(*action_->request, action);
  if (action_->kind == REDPOLL_ACTION_WORK) action.set("task", action_->task);
  describe(*redpoll_runner_outcome(runner_.get()), action);
  return REDPOLL_OK;
}

std::string_view Device::request_body() const {
  return {static_cast<const char*>(action_->request->body), action_->request->body_size};
}

// The response remembers for itself if one of these fails.
redpoll_status Device::deliver(const Fields& reply, std::string_view body) {
  redpoll_response* response = action_->response;
  if (reply.integer("status") > 0)
    redpoll_response_set_status(response, static_cast<int32_t>(reply.integer("status")));
  reply.for_each("header.", [&](const char* name, const char* value) {
    redpoll_response_add_header(response, name, value);
  });
  redpoll_response_append(response, body.data(), body.size());
  if (reply.integer("unsent") != 0) redpoll_response_mark_unsent(response);
  return redpoll_runner_deliver(runner_.get(), static_cast<redpoll_status>(reply.integer("failure")),
                                reply.text("message"));
}

redpoll_status Device::work(const PackedExamples& examples, const char* failure) {
  examples_ = examples;
  failure_ = failure;
  return redpoll_runner_work(runner_.get());
}

redpoll_status Device::model(std::string& file) {
  redpoll_model* model = nullptr;
  RP_PASS_ON(redpoll_runner_model(runner_.get(), &model));
  return file_of(Owned<redpoll_model>(model, redpoll_model_free).get(), file);
}

redpoll_status Model::open(std::string_view file, const Fields& settings) {
  redpoll_model* model = nullptr;
  const char* name = settings.text("name");
  RP_PASS_ON(name != nullptr
                 ? redpoll_model_builtin(name, static_cast<uint64_t>(settings.integer("seed")), &model)
                 : redpoll_model_from_bytes(file.data(), file.size(), &model));
  model_.reset(model);
  return REDPOLL_OK;
}

redpoll_status Model::describe(Fields& fields) const {
  const redpoll_value* all = redpoll_model_description(model_.get());
  fields.set("name", redpoll_value_text(redpoll_value_find(all, "name"), ""));
  const redpoll_value* classes = redpoll_value_find(all, "classes");
  fields.set("classes", static_cast<int64_t>(redpoll_value_count(classes)));
  for (size_t i = 0; i < redpoll_value_count(classes); ++i)
    fields.set("class." + std::to_string(i), redpoll_value_text(redpoll_value_item(classes, i), ""));
  redpoll_bytes* json = nullptr;
  RP_PASS_ON(redpoll_value_to_json(redpoll_value_find(all, "data"), &json));
  const Owned<redpoll_bytes> owned(json, redpoll_bytes_free);
  fields.set("description", static_cast<const char*>(redpoll_bytes_data(json)));
  return REDPOLL_OK;
}

redpoll_status Model::train(const PackedExamples& examples, const Fields& settings, StepListener on_step,
                            double& loss) {
  redpoll_dataset* dataset = nullptr;
  RP_PASS_ON(dataset_of(model_.get(), examples, &dataset));
  if (dataset == nullptr) return redpoll_fail(REDPOLL_INVALID, "there are no rows to train on");
  const Owned<redpoll_dataset> owned(dataset, redpoll_dataset_free);
  Owned<redpoll_component> handler(nullptr, redpoll_component_free);
  RP_PASS_ON(handler_for(on_step, handler));
  const std::array handlers{handler.get()};
  const int64_t rule = settings.integer("rule");
  const auto start = rule == REDPOLL_SGD ? redpoll_sgd : rule == REDPOLL_ADAM ? redpoll_adam : redpoll_adamw;
  redpoll_optimizer optimizer = start(settings.number("learning_rate"));
  optimizer.momentum = settings.number("momentum");
  const redpoll_train_options options{.struct_size = sizeof(options),
                                      .epochs = settings.integer("epochs"),
                                      .batch_size = settings.integer("batch_size"),
                                      .seed = static_cast<uint64_t>(settings.integer("seed")),
                                      .optimizer = &optimizer,
                                      .handlers = {handlers.data(), handlers.size()}};
  return redpoll_model_train(model_.get(), dataset, &options, &loss);
}

redpoll_status Model::save(std::string& file) const { return file_of(model_.get(), file); }

}  // namespace redpoll::bridge

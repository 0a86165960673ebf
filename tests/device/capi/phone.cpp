#include "device/capi/phone.h"

#include <cstring>

#define TRY(...) \
  if (const redpoll_status failure = (__VA_ARGS__)) return failure

namespace app {
namespace {

Phone& phone(void* user) { return *static_cast<Phone*>(user); }

void release(void* user) { --phone(user).users; }

// Counts a pointer that the library has taken, if it has.
redpoll_status taken(void* user, redpoll_status status) {
  phone(user).users += status == REDPOLL_OK ? 1 : 0;
  return status;
}

redpoll_status create(void* user, redpoll_callbacks callbacks, redpoll_component** out) {
  callbacks.struct_size = sizeof callbacks;
  callbacks.user = user;
  callbacks.release = release;
  return taken(user, redpoll_component_create(&callbacks, out));
}

redpoll_status stream_size(void* user, int64_t* size) {
  *size = 4;
  return phone(user).enter("size");
}

redpoll_status stream_reset(void* user) {
  phone(user).position = 0;
  return phone(user).enter("reset");
}

redpoll_status next_batch(void* user, int64_t count, redpoll_batch* batch) {
  TRY(phone(user).enter("next_batch"));
  const int64_t shape[] = {count, 2},
                first = std::exchange(phone(user).position, phone(user).position + count);
  const redpoll_tensor x{REDPOLL_FLOAT32, 2, shape, kPoints + 2 * first},
      y{REDPOLL_INT64, 1, shape, kLabels + first};
  TRY(redpoll_batch_set(batch, REDPOLL_INPUT, 0, &x));
  return redpoll_batch_set(batch, REDPOLL_LABEL, 0, &y);
}

redpoll_status get_dataset(void* user, const char*, redpoll_context*, redpoll_dataset** out) {
  TRY(phone(user).enter("get_dataset"));
  const redpoll_stream stream{sizeof stream, user, release, stream_size, next_batch, stream_reset};
  return taken(user, redpoll_dataset_from_stream(&stream, out));
}

redpoll_status transform(void* user, redpoll_batch*, redpoll_context*) {
  return phone(user).enter("transform");
}

redpoll_status filter_in(void* user, redpoll_dxo*, redpoll_context* context) {
  TRY(phone(user).enter("in_filter"));
  return redpoll_context_set_property(context, "note", "{\"bias\": 0.25}");
}

// Sets the first number of the result to what the inbound filter noted.
redpoll_status filter_out(void* user, redpoll_dxo* dxo, redpoll_context* context) {
  TRY(phone(user).enter("out_filter"));
  if (auto* first = static_cast<float*>(redpoll_tensors_edit(redpoll_dxo_edit_weights(dxo), 0))) {
    *first = static_cast<float>(
        redpoll_value_number(redpoll_value_find(redpoll_context_property(context, "note"), "bias"), 0));
  }
  return redpoll_value_set_integer(redpoll_dxo_edit_meta(dxo), "dataset_size", 77);
}

redpoll_status handle_event(void* user, const redpoll_event* event, redpoll_context*) {
  phone(user).events += std::string(event->type) + (event->result ? "+result " : " ");
  return phone(user).enter("handler");
}

redpoll_status execute(void* user, const redpoll_dxo* task, redpoll_context* context, redpoll_dxo* result) {
  TRY(phone(user).enter("executor"));
  TRY(redpoll_context_fire(context, redpoll_context_task(context)->job_name, nullptr));
  Component trainer;
  TRY(redpoll_context_component(context, "trainer", trainer.out()));
  return redpoll_component_execute(trainer, task, context, result);
}

redpoll_status make_transform(void* user, const redpoll_arguments*, redpoll_component** out) {
  TRY(phone(user).enter("factory"));
  return create(user, {.transform = transform}, out);
}

redpoll_status make_executor(void* user, const redpoll_arguments* arguments, redpoll_component** out) {
  Component peer;
  TRY(redpoll_arguments_resolve(arguments, redpoll_value_find(redpoll_arguments_table(arguments), "peer"),
                                peer.out()));
  if (redpoll_component_user(peer) != user) return redpoll_fail(REDPOLL_INVALID, "the peer is not the app's");
  return create(user, {.execute = execute}, out);
}

redpoll_host host_of(Phone* owner) {
  redpoll_host host{sizeof host, owner, release};
  host.read = [](void* user, const char* key, redpoll_bytes* content) -> redpoll_status {
    TRY(phone(user).enter("read"));
    const auto found = phone(user).records.find(key);
    if (found == phone(user).records.end()) return REDPOLL_NOT_FOUND;
    return redpoll_bytes_append(content, found->second.data(), found->second.size());
  };
  host.write = [](void* user, const char* key, const void* data, size_t size) -> redpoll_status {
    TRY(phone(user).enter("write"));
    phone(user).records[key].assign(static_cast<const char*>(data), size);
    return REDPOLL_OK;
  };
  host.remove = [](void* user, const char* key) -> redpoll_status {
    TRY(phone(user).enter("remove"));
    return phone(user).records.erase(key) > 0 ? REDPOLL_OK : REDPOLL_NOT_FOUND;
  };
  host.may_train = [](void* user) { return phone(user).is_charging; };
  host.log = [](void* user, int32_t, const char* message) { phone(user).log += message; };
  host.now_ms = [](void* user) { return phone(user).now; };
  host.sleep_ms = [](void* user, int64_t span, const redpoll_abort*) { phone(user).now += span; };
  host.entropy = [](void* user, void* data, size_t size) {
    std::memset(data, 0xAB, size);
    return phone(user).enter("entropy");
  };
  return host;
}

}  // namespace

Phone::Phone() {
  server.config = R"({"executors": {"*": "@outer"}, "components": [
    {"type": "App.Transform", "name": "change"},
    {"type": "Trainer.DLTrainer", "name": "trainer", "args": {"transforms": ["@change"]}},
    {"type": "App.Executor", "name": "outer", "args": {"peer": "@change"}}]})";
  options = {.struct_size = sizeof options, .job = "job", .server_timeout_ms = 60'000};
}

redpoll_status Phone::enter(const std::string& callback) {
  ++calls[callback];
  return hook ? hook(callback) : REDPOLL_OK;
}

redpoll_status Phone::start() {
  Registry registry;
  TRY(redpoll_registry_create(registry.out()));
  for (const auto& [type, maker] :
       {std::pair{"App.Transform", &make_transform}, {"App.Executor", &make_executor}}) {
    const redpoll_factory factory{sizeof factory, this, release, maker};
    TRY(taken(this, redpoll_registry_add(registry, type, &factory)));
  }
  Component in, out, handler;
  TRY(create(this, {.filter = filter_in}, in.out()));
  TRY(create(this, {.filter = filter_out}, out.out()));
  TRY(create(this, {.handle_event = handle_event}, handler.out()));
  const redpoll_host host = host_of(this);
  const redpoll_data_source source{sizeof source, this, release, get_dataset, 1};
  redpoll_runner_options all = options;
  all.host = &host;
  all.data_source = &source;
  all.registry = registry;
  all.in_filters = in.list();
  all.out_filters = out.list();
  all.handlers = handler.list();
  return taken(this, taken(this, redpoll_runner_create(&all, runner.out())));
}

redpoll_status Phone::run() {
  const redpoll_transport transport{
      sizeof transport, this,
      [](void* user, const redpoll_request* request, const redpoll_abort*, redpoll_response* response) {
        TRY(phone(user).enter("transport"));
        return phone(user).server.answer(request, response);
      }};
  return redpoll_runner_run(runner, &transport);
}

}  // namespace app

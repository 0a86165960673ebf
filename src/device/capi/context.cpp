// redpoll/components.h: what a component is given, which is the DXO and the context.
#include "device/capi/handles.h"
#include "device/components/trainer.h"

using namespace redpoll;
using namespace redpoll::capi;

const char* redpoll_dxo_kind(const redpoll_dxo* dxo) { return dxo ? inner(dxo)->kind.c_str() : nullptr; }

const redpoll_tensors* redpoll_dxo_weights(const redpoll_dxo* dxo) {
  return dxo ? outer(&inner(dxo)->weights) : nullptr;
}

const redpoll_tensors* redpoll_dxo_buffers(const redpoll_dxo* dxo) {
  return dxo ? outer(&inner(dxo)->buffers) : nullptr;
}

const redpoll_value* redpoll_dxo_data(const redpoll_dxo* dxo) {
  return dxo ? outer(&inner(dxo)->data) : nullptr;
}

const redpoll_value* redpoll_dxo_meta(const redpoll_dxo* dxo) {
  return dxo ? outer(&inner(dxo)->meta) : nullptr;
}

redpoll_tensors* redpoll_dxo_edit_weights(redpoll_dxo* dxo) {
  return dxo ? outer(&inner(dxo)->weights) : nullptr;
}

redpoll_tensors* redpoll_dxo_edit_buffers(redpoll_dxo* dxo) {
  return dxo ? outer(&inner(dxo)->buffers) : nullptr;
}

redpoll_value* redpoll_dxo_edit_data(redpoll_dxo* dxo) { return dxo ? outer(&inner(dxo)->data) : nullptr; }

redpoll_value* redpoll_dxo_edit_meta(redpoll_dxo* dxo) { return dxo ? outer(&inner(dxo)->meta) : nullptr; }

redpoll_status redpoll_dxo_set_kind(redpoll_dxo* dxo, const char* kind) {
  return guard(RP_NEEDS(dxo, kind), [&] { inner(dxo)->kind = kind; });
}

redpoll_status redpoll_dxo_copy(redpoll_dxo* to, const redpoll_dxo* from) {
  return guard(RP_NEEDS(to, from), [&] { *inner(to) = sdk::Dxo(*inner(from)); });
}

redpoll_context::redpoll_context(sdk::Context& shared, const sdk::AbortSignal& signal)
    : context(shared),
      abort(signal),
      task{shared.job_name.c_str(), shared.job_id.c_str(), shared.device.c_str(), shared.task_name.c_str(),
           shared.task_id.c_str(),  shared.version,        shared.seed,           shared.is_training} {}

const redpoll_task* redpoll_context_task(const redpoll_context* context) {
  return context ? &context->task : nullptr;
}

bool redpoll_context_aborted(const redpoll_context* context) {
  if (context == nullptr) return false;
  bool may_go_on = false;
  guard(RP_NEEDS(context), [&] { may_go_on = sdk::check_may_go_on(context->context, context->abort).ok(); });
  return !may_go_on;
}

uint64_t redpoll_context_random(const redpoll_context* context, uint64_t counter) {
  return context ? context->context.random.at(counter) : 0;
}

redpoll_status redpoll_context_model(const redpoll_context* context, redpoll_model** out) {
  return make(RP_NEEDS(context, out), out, [&]() -> Result<redpoll_model> {
    if (!context->context.model) return Error{ErrorKind::kNotFound, "the task has no model"};
    return handle_for(context->context.model);
  });
}

redpoll_status redpoll_context_dataset(redpoll_context* context, const char* type, redpoll_dataset** out) {
  return make(RP_NEEDS(context, type, out), out, [&]() -> Result<redpoll_dataset> {
    auto dataset = RP_TRY(context->context.data_source->get_dataset(type, context->context));
    if (!dataset) return Error{ErrorKind::kNotFound, text("the data source has nothing for ", quote(type))};
    return redpoll_dataset{std::move(dataset)};
  });
}

redpoll_status redpoll_context_component(const redpoll_context* context, const char* name,
                                         redpoll_component** out) {
  return make(RP_NEEDS(context, name, out), out, [&]() -> Result<redpoll_component> {
    const sdk::Components& all = context->context.components;
    const auto found = all.find(name);
    if (found == all.end())
      return Error{ErrorKind::kNotFound, text("the job has no component ", quote(name))};
    return redpoll_component{found->second};
  });
}

const redpoll_value* redpoll_context_data_settings(const redpoll_context* context) {
  return context ? outer(&context->context.data_settings) : nullptr;
}

const redpoll_value* redpoll_context_property(const redpoll_context* context, const char* key) {
  if (context == nullptr || key == nullptr) return nullptr;
  const auto found = context->context.properties.find(key);
  return found != context->context.properties.end() ? outer(&found->second) : nullptr;
}

redpoll_status redpoll_context_set_property(redpoll_context* context, const char* key, const char* json) {
  return guard(RP_NEEDS(context, key, json), [&]() -> Status {
    context->context.properties[key] = RP_TRY(parse_json(json));
    return {};
  });
}

redpoll_status redpoll_context_fire(redpoll_context* context, const char* type, const char* json) {
  return guard(RP_NEEDS(context, type), [&]() -> Status {
    Tree data = RP_TRY(parse_json(json ? json : "{}"));
    return context->context.fire({type, std::move(data)}, context->abort);
  });
}

redpoll_status redpoll_context_set_decline_reason(redpoll_context* context, const char* reason) {
  return guard(RP_NEEDS(context, reason), [&]() -> Status {
    for (const std::string_view known : {"no_data", "memory", "unsupported", "failed"}) {
      if (known != reason) continue;
      context->context.decline_reason = known;
      return {};
    }
    return invalid("the reason ", quote(reason), " is none of no_data, memory, unsupported and failed");
  });
}

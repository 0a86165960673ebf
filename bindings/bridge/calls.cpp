#include "bridge/calls.h"

#include <new>

namespace redpoll::bridge {
namespace {

redpoll_status dispatch(Handle& handle, const Call& call, Reply& reply) {
  auto& [device, model] = handle;
  const std::string_view name = call.fields.text("call");
  const char* form = call.fields.text("form");
  const PackedExamples examples{form != nullptr ? form : "", call.first, call.second};
  if (name == "check_server")
    return redpoll_check_server(call.fields.text("url"), call.fields.integer("allow_plain_http") != 0);
  if (name == "open_device") return device.open(call.fields, call.host, call.on_step);
  if (name == "deliver") return device.deliver(call.fields, call.first);
  if (name == "work") return device.work(examples, call.fields.text("failure"));
  if (name == "latest_model") return device.model(reply.bytes);
  if (name == "predict") return model.predict(examples, reply.fields, reply.bytes);
  if (name == "save") return model.save(reply.bytes);
  if (name == "stop") {
    device.stop();
  } else if (name == "next") {
    RP_PASS_ON(device.next(reply.fields));
    if (reply.fields.text("method") != nullptr) reply.bytes = device.request_body();
  } else if (name == "open_model") {
    RP_PASS_ON(model.open(call.first, call.fields));
    return model.describe(reply.fields);
  } else if (name == "train") {
    double loss = 0;
    RP_PASS_ON(model.train(examples, call.fields, call.on_step, loss));
    reply.fields.set("loss", std::bit_cast<int64_t>(loss));
  } else {
    return redpoll_fail(REDPOLL_UNSUPPORTED, "the native library is of another release than its wrapper");
  }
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

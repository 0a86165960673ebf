#include "bridge/calls.h"

#include <new>

namespace redpoll::bridge {
namespace {

redpoll_status dispatch(Handle& handle, const Call& call, Answer& answer) {
  auto& [device, model] = handle;
  const std::string_view name = call.fields.text("call");
  if (name == "check_server")
    return redpoll_check_server(call.fields.text("url"), call.fields.integer("allow_plain_http") != 0);
  if (name == "open_device") return device.open(call.fields, call.host, call.on_step);
  if (name == "deliver") return device.deliver(call.fields, call.first);
  if (name == "work") return device.work({call.first, call.second}, call.fields.text("failure"));
  if (name == "latest_model") return device.model(answer.bytes);
  if (name == "predict") return model.predict(call.first, answer.bytes);
  if (name == "save") return model.save(answer.bytes);
  if (name == "stop") {
    device.stop();
  } else if (name == "next") {
    RP_PASS_ON(device.next(answer.fields));
    if (answer.fields.text("method") != nullptr) answer.bytes = device.request_body();
  } else if (name == "open_model") {
    RP_PASS_ON(model.open(call.first, call.fields));
    answer.fields = model.description();
  } else if (name == "train") {
    double loss = 0;
    RP_PASS_ON(model.train({call.first, call.second}, call.fields, call.on_step, loss));
    answer.fields.set("loss", std::bit_cast<int64_t>(loss));
  } else {
    return redpoll_fail(REDPOLL_UNSUPPORTED, "the native library is of another release than its wrapper");
  }
  return REDPOLL_OK;
}

}  // namespace

Answer perform(Handle& handle, const Call& call) {
  Answer answer;
  redpoll_status status = REDPOLL_OK;
  try {
    status = dispatch(handle, call, answer);
  } catch (const std::bad_alloc&) {
    status = redpoll_fail(REDPOLL_OUT_OF_MEMORY, "out of memory");
  }
  if (status == REDPOLL_OK) return answer;
  answer = {};
  answer.fields.set("failure", status);
  answer.fields.set("message", redpoll_last_error());
  return answer;
}

}  // namespace redpoll::bridge

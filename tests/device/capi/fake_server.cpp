#include "device/capi/fake_server.h"

#include "device/formats/crc32.h"
#include "device/formats/safetensors.h"
#include "device/protocol/json_messages.h"
#include "device/protocol/payloads.h"
#include "device/task/task.h"
#include "engine/model/builtin.h"

namespace app {
namespace {

using namespace redpoll;

redpoll_status reply(redpoll_response* response, int status, std::string_view body) {
  redpoll_response_set_status(response, status);
  return redpoll_response_append(response, body.data(), body.size());
}

protocol::Download download_of(const char* path, const std::string& file) {
  return {path, std::ssize(file), crc32_of(bytes_of(file))};
}

redpoll_status send_file(const std::string& file, bool cuts, const redpoll_request* request,
                         redpoll_response* response) {
  size_t first = 0;
  for (const redpoll_pair& header : std::span(request->headers, request->header_count)) {
    if (header.name == std::string_view("Range")) first = std::stoul(header.value + sizeof("bytes=") - 1);
  }
  const std::string range = text("bytes ", first, "-", file.size() - 1, "/", file.size());
  if (const redpoll_status status = redpoll_response_add_header(response, "content-range", range.c_str()))
    return status;
  const std::string part = file.substr(first, cuts ? 100 : file.size());
  const redpoll_status status = reply(response, 206, part);
  return first + part.size() < file.size() ? redpoll_fail(REDPOLL_IO, "cut") : status;
}

}  // namespace

FakeServer::FakeServer() {
  const Model model = builtin_model("xor", 0).value();
  program = as_text(protocol::encode_program(model, find_update_layout(model).value()));
  weights = as_text(write_safetensors(state_dict(model)));
}

redpoll_status FakeServer::answer(const redpoll_request* request, redpoll_response* response) {
  const std::string_view path = request->path;
  const std::string_view body(static_cast<const char*>(request->body), request->body_size);
  if (path == "/v1/program") return send_file(program, cuts_downloads, request, response);
  if (path == "/v1/weights") return send_file(weights, cuts_downloads, request, response);
  if (path.ends_with("/enrol")) {
    enrolments.emplace_back(body);
    return reply(response, 200, encode(protocol::Membership{"id", "job", "device", "credential"}));
  }
  if (!path.ends_with("/check-in")) {
    const bool is_declined = path.ends_with("/decline");
    (is_declined ? declination : result) = body;
    return reply(response, 200, encode(protocol::Receipt{is_declined ? "declined" : "accepted"}));
  }
  protocol::TaskReply next = protocol::JobDone{"finished"};
  if (result.empty() && declination.empty()) {
    next = protocol::TaskOffer{1,
                               task,
                               "id",
                               3,
                               7,
                               std::chrono::hours(1),
                               download_of("/v1/program", program),
                               download_of("/v1/weights", weights),
                               {},
                               parse_json(config).value()};
  }
  return reply(response, 200, encode(next));
}

redpoll_transport FakeServer::transport() {
  return {sizeof(redpoll_transport), this,
          [](void* user, const redpoll_request* request, const redpoll_abort*, redpoll_response* response) {
            return static_cast<FakeServer*>(user)->answer(request, response);
          }};
}

}  // namespace app

#include "device/runner/clients/client.h"

#include "device/task/task.h"

namespace redpoll::sdk {

Result<LoadedModel> load_for_training(Model model) {
  UpdateLayout layout = RP_TRY(find_update_layout(model));
  if (layout.differences == 0) return invalid("it has no parameter to train");
  return LoadedModel{std::make_shared<const Model>(std::move(model)), std::move(layout)};
}

Outgoing json_request(const char* method, std::string path, std::string_view json) {
  const ByteView body = bytes_of(json);
  return {.method = method,
          .path = std::move(path),
          .content_type = "application/json",
          .body = Bytes(body.begin(), body.end())};
}

Verdict malformed_reply(const Response& response, const Error& detail) {
  return {Verdict::kMalformed, text("the server's reply (HTTP ", response.status,
                                    ") is not of the protocol: ", quote(detail.message))};
}

}  // namespace redpoll::sdk

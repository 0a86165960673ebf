// A request's head, and its body if that is chunked.
#include "fuzz/target.h"
#include "services/http/address.h"
#include "services/http/cors.h"
#include "services/http/parser.h"
#include "services/server/api/devices.h"

namespace redpoll::fuzz {
namespace http_target {

Status read(ByteView input) {
  http::Request request;
  http::Framing framing;
  http::Parser parser(request, framing);
  std::string rest(as_text(input));
  if (!RP_TRY(parser.read_head(rest))) return invalid("the head is cut short");
  bearer_of(request);
  http::foreign_origin(request);
  const http::IpRange everyone{.prefix_bits = 0};
  http::forwarded_client({}, request.headers, {&everyone, 1}).to_string();
  std::string body;
  if (!framing.length && !RP_TRY(parser.read_chunks(rest, body))) return invalid("the body is cut short");
  return {};
}

const Registration kTarget({"http", read});

}  // namespace http_target
}  // namespace redpoll::fuzz

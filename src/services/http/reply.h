// From a response to the bytes that are sent: conditions, ranges, and the head.
#pragma once

#include <string>
#include <vector>

#include "services/http/message.h"
#include "services/http/parser.h"

namespace redpoll::http {

/// The headers of a GET that choose how much of a response is sent.
struct Conditions {
  static Conditions of(const Request& request);

  std::string range;
  std::string if_range;
  std::string if_none_match;
};

/// A 200 that has an ETag may become a 206, 304 or 416. A request for several ranges, or for a malformed one,
/// gets the whole body.
Response apply_conditions(Response response, const Conditions& conditions);

/// The head and then the body, with no empty piece.
std::vector<SharedBytes> serialize(Response response, const Framing& framing);

}  // namespace redpoll::http

// Who a request of FLARE's protocol says that it is from.
#pragma once

#include <string>

#include "device/protocol/messages.h"
#include "services/http/message.h"

namespace redpoll::flare {

struct Caller {
  std::string device;
  protocol::DeviceInfo info;
  std::string bearer;  // a token, a credential or a JWT; may be empty

  bool is_android() const;
  bool is_ios() const;
};

/// From the headers alone. The info may be in the form of a query, or JSON as iOS sends it; what does not
/// parse, or is past the limits of our own protocol, is left out.
Result<Caller> caller_of(const http::Request& request);

}  // namespace redpoll::flare

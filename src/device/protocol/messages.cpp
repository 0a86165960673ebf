#include "device/protocol/messages.h"

#include <algorithm>

#include "base/utf8.h"

namespace redpoll::protocol {

Status check_device_id(std::string_view device) {
  if (device.empty()) return invalid("the device id is empty");
  if (device.size() > kMaxDeviceId) return invalid("a device id is limited to ", kMaxDeviceId, " bytes");
  const auto is_control = [](unsigned char character) { return character < ' ' || character == 0x7F; };
  if (std::ranges::any_of(device, is_control)) return invalid("a device id may have no control character");
  return check_utf8(device, "the device id");
}

}  // namespace redpoll::protocol

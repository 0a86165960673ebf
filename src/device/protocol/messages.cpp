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

Status check_base_url(std::string_view url) {
  constexpr size_t kMaxUrl = 2000;
  const size_t host = url.starts_with("https://") ? 8 : url.starts_with("http://") ? 7 : url.size();
  const size_t path =
      url.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:[]", host);
  const auto is_plain = [](char character) {
    return character > ' ' && character <= '~' &&
           std::string_view("\"#<>\\^`{|}").find(character) == std::string_view::npos;
  };
  if (path < url.size() && path > host && url[path] == '/' && url.size() <= kMaxUrl &&
      std::ranges::all_of(url, is_plain))
    return {};
  return invalid(
      "it should be like https://cdn.example.org/model.base: percent-encoded, with a path, without a user or "
      "a fragment, and of at most ",
      kMaxUrl, " characters");
}

}  // namespace redpoll::protocol

#include "formats/sniff.h"

namespace redpoll {

std::optional<std::string> format_of(ByteView bytes) {
  const std::string_view start = as_text(bytes);
  if (start.starts_with(kRedpollMagic)) return "redpoll";
  if (start.size() >= 8 && start.substr(4, 2) == "ET") return "pte";
  // No magic: a 64-bit length, whose upper half is zero in any real file, then a JSON object.
  if (start.size() >= 9 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) return "safetensors";
  return std::nullopt;
}

}  // namespace redpoll

#include "device/formats/sniff.h"

namespace redpoll {
namespace {

std::string_view first_member(std::string_view zip) {
  constexpr size_t kLengthAt = 26;
  constexpr size_t kNameAt = 30;
  if (zip.size() < kNameAt) return {};
  uint16_t length = 0;
  std::memcpy(&length, &zip[kLengthAt], sizeof(length));
  return zip.substr(kNameAt, length);
}

std::optional<std::string> format_of_zip(std::string_view member) {
  if (member.ends_with("/data.pkl")) return "pt";
  for (const std::string_view sign :
       {"/data/weights/", "/models/", "archive_format", "serialized_exported_program"}) {
    if (member.find(sign) != std::string_view::npos) return "pt2";
  }
  return std::nullopt;
}

// Two letters and a version of two digits. Without the digits, a table headed "MARKET" would be a program.
bool has_identifier(std::string_view start, std::string_view prefix) {
  return start.size() >= 8 && start.substr(4, 2) == prefix &&
         start.substr(6, 2).find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace

std::optional<std::string> format_of(ByteView bytes) {
  const std::string_view start = as_text(bytes);
  if (start.starts_with(kRedpollMagic)) return "redpoll";
  if (is_zip(bytes)) return format_of_zip(first_member(start));
  if (is_unzipped_torch_save(bytes)) return "pt";
  if (has_identifier(start, "ET")) return "pte";
  if (has_identifier(start, "FT")) return "ptd";
  if (has_identifier(start, "BP")) return "bpte";
  // No magic: a 64-bit length, whose upper half is zero in any real file, then a JSON object.
  if (start.size() >= 9 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) return "safetensors";
  return std::nullopt;
}

bool is_zip(ByteView bytes) { return as_text(bytes).starts_with("PK\x03\x04"); }

bool is_unzipped_torch_save(ByteView bytes) {
  // A pickle of one magic number, which from protocol 4 on follows the length of a frame.
  constexpr std::string_view kMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  const std::string_view start = as_text(bytes).substr(0, 32);
  return start.starts_with('\x80') && start.find(kMagic) != std::string_view::npos;
}

}  // namespace redpoll

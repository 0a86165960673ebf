#include "datasets/text_encoding.h"

#include "program/utf8.h"

namespace redpoll {
namespace {

// The characters of the bytes 0x80 to 0x9F. The rest are those of Latin-1.
constexpr std::u16string_view kWindows1252 = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8DŽ\x8F\x90‘’“”•–—˜™š›œ\x9DžŸ";
static_assert(kWindows1252.size() == 32);

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) {
    const auto byte = [&](bool second) { return static_cast<uint8_t>(bytes[at + (second ? 1 : 0)]); };
    return byte(!big_endian) * 256U + byte(big_endian);
  };
  std::string out;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if ((code & 0xFC00U) == 0xD800U && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000U + ((code & 0x3FFU) << 10U) + (unit(at) & 0x3FFU);
    }
    append_utf8(out, code);
  }
  return out;
}

std::string from_windows_1252(std::string_view bytes) {
  std::string out;
  for (const char letter : bytes) {
    const auto code = static_cast<uint8_t>(letter);
    append_utf8(out, code >= 0x80 && code < 0xA0 ? kWindows1252[code - 0x80U] : code);
  }
  return out;
}

// Without a byte-order mark, UTF-16 shows by the zero in each of its first letters.
bool has_zeros_from(std::string_view bytes, size_t first) {
  constexpr size_t kLooked = 8;
  if (bytes.size() < kLooked) return false;
  for (size_t at = 0; at < kLooked; ++at) {
    if ((bytes[at] == 0) != (at % 2 == first)) return false;
  }
  return true;
}

}  // namespace

void append_utf8(std::string& out, uint32_t code) {
  const unsigned tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(tail == 0 ? code : (0xFF80U >> tail) | (code >> (6 * tail)));
  for (unsigned i = tail; i > 0; --i) out += static_cast<char>(0x80U | ((code >> (6 * (i - 1))) & 0x3FU));
}

Result<std::string> decode_text(std::string content) {
  if (content.starts_with("\xFF\xFE") || content.starts_with("\xFE\xFF")) {
    content = from_utf16(std::string_view(content).substr(2), content[0] == '\xFE');
  } else if (has_zeros_from(content, 0) || has_zeros_from(content, 1)) {
    content = from_utf16(content, content[0] == 0);
  } else if (content.starts_with("\xEF\xBB\xBF")) {
    content.erase(0, 3);
  }
  if (content.find('\0') != std::string::npos)
    return invalid("damaged, or in a format that we do not read: it is no table, array or set of images");
  return check_utf8(content, "").ok() ? std::move(content) : from_windows_1252(content);
}

}  // namespace redpoll

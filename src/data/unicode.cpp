#include "data/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace redpoll {
namespace {

// Ordering a run of accents takes time by the square of its length.
constexpr size_t kLongestComposedText = 4096;

bool is_all_ascii(std::string_view word) {
  return std::ranges::all_of(word, [](char letter) { return static_cast<unsigned char>(letter) < 0x80; });
}

std::string composed(std::string_view word, int further_options) {
  if (word.size() > kLongestComposedText) return std::string(word);
  utf8proc_uint8_t* letters = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(word.data()), std::ssize(word), &letters,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | further_options));
  const std::unique_ptr<void, void (*)(void*)> owner(letters, std::free);
  if (length < 0) return std::string(word);
  return {reinterpret_cast<const char*>(letters), static_cast<size_t>(length)};
}

}  // namespace

std::string normalised(std::string_view word) {
  return is_all_ascii(word) ? std::string(word) : composed(word, 0);
}

std::string folded(std::string_view word) {
  if (!is_all_ascii(word)) return composed(word, UTF8PROC_CASEFOLD | UTF8PROC_COMPAT);
  std::string lower(word);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string utf8_of(char32_t code) {
  const auto number = static_cast<utf8proc_int32_t>(code);
  if (!utf8proc_codepoint_valid(number)) return "";
  utf8proc_uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(number, bytes)};
}

}  // namespace redpoll

#include "device/data/tables/unicode.h"

#ifndef __EMSCRIPTEN__
#include <utf8proc.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <memory>

#ifdef __EMSCRIPTEN__
// In unicode.js.
extern "C" int redpoll_compose(const char* word, size_t size, bool folds, char* into, size_t capacity);
#endif

namespace redpoll {
namespace {

// Ordering a run of accents takes time by the square of its length.
constexpr size_t kLongestComposedText = 4096;

bool is_all_ascii(std::string_view word) {
  return std::ranges::all_of(word, [](char letter) { return static_cast<unsigned char>(letter) < 0x80; });
}

std::string composed(std::string_view word, bool folds) {
  if (word.size() > kLongestComposedText) return std::string(word);
#ifdef __EMSCRIPTEN__
  const int length = redpoll_compose(word.data(), word.size(), folds, nullptr, 0);
  if (length < 0) return std::string(word);
  std::string letters(static_cast<size_t>(length), '\0');
  redpoll_compose(word.data(), word.size(), folds, letters.data(), letters.size());
  return letters;
#else
  const int further_options = folds ? UTF8PROC_CASEFOLD | UTF8PROC_COMPAT : 0;
  utf8proc_uint8_t* letters = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(word.data()), std::ssize(word), &letters,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | further_options));
  const std::unique_ptr<void, void (*)(void*)> owner(letters, std::free);
  if (length < 0) return std::string(word);
  return {reinterpret_cast<const char*>(letters), static_cast<size_t>(length)};
#endif
}

}  // namespace

std::string normalised(std::string_view word) {
  return is_all_ascii(word) ? std::string(word) : composed(word, false);
}

std::string folded(std::string_view word) {
  if (!is_all_ascii(word)) return composed(word, true);
  std::string lower(word);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

#ifndef __EMSCRIPTEN__
std::string utf8_of(char32_t code) {
  const auto number = static_cast<utf8proc_int32_t>(code);
  if (!utf8proc_codepoint_valid(number)) return "";
  utf8proc_uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(number, bytes)};
}
#endif

}  // namespace redpoll

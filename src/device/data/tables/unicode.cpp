#include "device/data/tables/unicode.h"

#ifndef __EMSCRIPTEN__
#include <utf8proc.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <memory>

#ifdef __EMSCRIPTEN__
// In unicode.js.
extern "C" int redpoll_compose(const char* name, size_t size, bool folds, char* into, size_t capacity);
#endif

namespace redpoll {
namespace {

// Ordering a run of accents takes time by the square of its length.
constexpr size_t kMaxComposedBytes = 4096;

bool is_all_ascii(std::string_view name) {
  return std::ranges::all_of(name,
                             [](char character) { return static_cast<unsigned char>(character) < 0x80; });
}

std::string composed(std::string_view name, bool folds) {
  if (name.size() > kMaxComposedBytes) return std::string(name);
#ifdef __EMSCRIPTEN__
  const int length = redpoll_compose(name.data(), name.size(), folds, nullptr, 0);
  if (length < 0) return std::string(name);
  std::string result(static_cast<size_t>(length), '\0');
  redpoll_compose(name.data(), name.size(), folds, result.data(), result.size());
  return result;
#else
  const int further_options = folds ? UTF8PROC_CASEFOLD | UTF8PROC_COMPAT : 0;
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(name.data()), std::ssize(name), &result,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | further_options));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (length < 0) return std::string(name);
  return {reinterpret_cast<const char*>(result), static_cast<size_t>(length)};
#endif
}

}  // namespace

std::string normalised(std::string_view name) {
  return is_all_ascii(name) ? std::string(name) : composed(name, false);
}

std::string folded(std::string_view name) {
  return is_all_ascii(name) ? lower_case(name) : composed(name, true);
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

#include "services/common/percent_encoding.h"

#include <curl/curl.h>

#include <memory>
#include <new>

namespace redpoll {
namespace {

std::unique_ptr<char, void (*)(void*)> owned_by_curl(char* characters) {
  if (characters == nullptr) throw std::bad_alloc();
  return {characters, curl_free};
}

}  // namespace

std::string url_encoded(std::string_view plain) {
  // To libcurl, a length of 0 means that the text ends with a zero byte.
  if (plain.empty()) return {};
  return owned_by_curl(curl_easy_escape(nullptr, plain.data(), static_cast<int>(plain.size()))).get();
}

std::string url_decoded(std::string_view encoded) {
  if (encoded.find('%') == std::string_view::npos) return std::string(encoded);
  int size = 0;
  const auto plain =
      owned_by_curl(curl_easy_unescape(nullptr, encoded.data(), static_cast<int>(encoded.size()), &size));
  return {plain.get(), static_cast<size_t>(size)};
}

}  // namespace redpoll

#include "services/common/tokens.h"

#include <algorithm>
#include <cstdlib>

#include "base/files.h"
#include "host/charset/text_encoding.h"
#include "services/common/jwt.h"

namespace redpoll {
namespace {

constexpr size_t kMinTokenLength = 16;
constexpr size_t kMaxTokenLength = 1024;
constexpr size_t kMaxTokenFileBytes = 1 << 16;

}  // namespace

Result<std::string> clean_token(std::string_view written) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t start = written.find_first_not_of(kSpace);
  if (start == std::string_view::npos) return invalid("the token is empty");
  const std::string_view token = written.substr(start, written.find_last_not_of(kSpace) + 1 - start);
  if (token.size() > kMaxTokenLength) return invalid("a token has at most ", kMaxTokenLength, " characters");
  if (!std::ranges::all_of(token, [](char character) { return character >= ' ' && character <= '~'; })) {
    return invalid("a token must be one line of plain ASCII, since it goes in an HTTP header");
  }
  return std::string(token);
}

Result<std::string> read_token_file(const std::string& path) {
  const Bytes content = RP_TRY(read_file(path, kMaxTokenFileBytes));
  return clean_token(RP_TRY(decode_text(std::string(as_text(content))).within(path))).within(path);
}

Result<std::string> find_token(const std::string& path, const char* variable) {
  if (!path.empty()) return read_token_file(path);
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == 0) return std::string();
  return clean_token(value).within(variable);
}

Status check_enrolment_token(std::string_view token) {
  if (token.size() < kMinTokenLength) {
    return invalid("the token has ", token.size(), " characters, and needs at least ", kMinTokenLength,
                   "; `openssl rand -hex 32` makes a good one");
  }
  if (looks_like_jwt(token)) return invalid("the token has the three dotted parts of a JWT; choose another");
  return {};
}

}  // namespace redpoll

#include "services/common/tokens.h"

#include <algorithm>

#include "base/files.h"
#include "base/tree.h"
#include "host/charset/text_encoding.h"
#include "services/common/jwt.h"

namespace redpoll {
namespace {

constexpr size_t kShortestToken = 16;
constexpr size_t kLongestToken = 1024;
constexpr size_t kLargestFile = 1 << 16;

}  // namespace

Result<std::string> clean_token(std::string_view written) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t start = written.find_first_not_of(kSpace);
  if (start == std::string_view::npos) return invalid("the token is empty");
  const std::string_view token = written.substr(start, written.find_last_not_of(kSpace) + 1 - start);
  if (token.size() > kLongestToken) return invalid("a token has at most ", kLongestToken, " characters");
  if (!std::ranges::all_of(token, [](char letter) { return letter >= ' ' && letter <= '~'; })) {
    return invalid("a token must be one line of plain ASCII, since it goes in an HTTP header");
  }
  return std::string(token);
}

Result<std::string> read_token_file(const std::string& path) {
  const Bytes content = RP_TRY(read_file(path, kLargestFile));
  return clean_token(RP_TRY(decode_text(std::string(as_text(content))).within(path))).within(path);
}

Status check_enrolment_token(std::string_view token) {
  if (token.size() < kShortestToken) {
    return invalid("the token has ", token.size(), " characters, and needs at least ", kShortestToken,
                   "; `openssl rand -hex 32` makes a good one");
  }
  if (looks_like_jwt(token)) return invalid("the token has the three dotted parts of a JWT; choose another");
  return {};
}

}  // namespace redpoll

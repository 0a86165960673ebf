// Reads one request's head, and the framing of a chunked body. Beast does the work, and stays behind this.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "services/http/message.h"

namespace redpoll::http {

/// What a request's head says about how it and its response are delimited on the connection.
struct Framing {
  std::optional<uint64_t> length = 0;  // of the body; none if it is chunked
  bool keep_alive = false;
  bool expects_continue = false;
  bool head_only = false;
};

class Parser {
 public:
  /// It will fill in `framing`, and all of `request` but its peer and body. Both must outlive it.
  Parser(Request& request, Framing& framing);
  ~Parser();

  /// Takes from the front of `input` what it can use, and says whether the head is complete.
  Result<bool> read_head(std::string& input);

  /// The same for a chunked body, whose content is added to `content`.
  Result<bool> read_chunks(std::string& input, std::string& content);

 private:
  class Beast;
  std::unique_ptr<Beast> beast_;
};

/// The reason phrase of a status code, such as "Not Found".
std::string_view status_phrase(int status);

}  // namespace redpoll::http

// Text as editors and spreadsheets save it.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace redpoll {

/// The text as UTF-8 without a byte-order mark: from that, from UTF-16, or else from Windows-1252. Refuses
/// what is not text.
Result<std::string> decode_text(std::string content);

void append_utf8(std::string& out, uint32_t code);

}  // namespace redpoll

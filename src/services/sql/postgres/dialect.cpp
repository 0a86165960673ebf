#include "services/sql/postgres/dialect.h"

#include <simdjson.h>

#include <algorithm>
#include <charconv>

#include "base/hex.h"
#include "base/overloaded.h"

namespace redpoll::postgres {
namespace {

constexpr unsigned kBytes = 17;
constexpr unsigned kBigint = 20;
constexpr unsigned kInteger = 23;
constexpr unsigned kText = 25;
constexpr unsigned kDouble = 701;

// PostgreSQL refuses a text with a zero or bad UTF-8 in it, which would let one request fail a shared
// transaction. Such a text is stored in hexadecimal after this mark.
constexpr char kEscape = '\x01';

void replace_all(std::string& sql, std::string_view from, std::string_view to) {
  for (size_t at = sql.find(from); at != std::string::npos; at = sql.find(from, at + to.size()))
    sql.replace(at, from.size(), to);
}

std::string_view big_endian(uint64_t bits, std::string& scratch) {
  scratch.assign(as_text(std::as_bytes(std::span(&bits, 1))));
  std::ranges::reverse(scratch);
  return scratch;
}

uint64_t bits_in(std::string_view bytes) {
  uint64_t bits = 0;
  for (const unsigned char byte : bytes) bits = bits << 8U | byte;
  return bits;
}

}  // namespace

std::string statement_for(std::string_view sql) {
  std::string out;
  int parameters = 0;
  for (const char character : sql) out += character == '?' ? text('$', ++parameters) : text(character);
  constexpr std::string_view kHint = " INDEXED BY ";
  for (size_t at = out.find(kHint); at != std::string::npos; at = out.find(kHint))
    out.erase(at, out.find(' ', at + kHint.size()) - at);
  return out;
}

std::string script_for(std::string_view step) {
  std::string sql(step);
  replace_all(sql, " INTEGER", " BIGINT");
  replace_all(sql, " REAL", " DOUBLE PRECISION");
  replace_all(sql, " BLOB", " BYTEA");
  // An order that no upgrade of the system's locales can change.
  replace_all(sql, " TEXT", " TEXT COLLATE \"C\"");
  replace_all(sql, " WITHOUT ROWID", "");
  return sql;
}

unsigned type_of(const SqlValue& value) {
  return std::visit(Overloaded{[](std::monostate) { return 0U; }, [](int64_t) { return kBigint; },
                               [](double) { return kDouble; }, [](std::string_view) { return kText; },
                               [](ByteView) { return kBytes; }},
                    value);
}

std::optional<std::string_view> encode(const SqlValue& value, std::string& scratch) {
  if (const auto* number = std::get_if<int64_t>(&value))
    return big_endian(static_cast<uint64_t>(*number), scratch);
  if (const auto* number = std::get_if<double>(&value))
    return big_endian(std::bit_cast<uint64_t>(*number), scratch);
  if (const auto* bytes = std::get_if<ByteView>(&value)) return bytes->empty() ? "" : as_text(*bytes);
  const auto* content = std::get_if<std::string_view>(&value);
  if (content == nullptr) return std::nullopt;
  if (content->empty()) return "";
  if (content->front() != kEscape && content->find('\0') == std::string_view::npos &&
      simdjson::validate_utf8(*content))
    return *content;
  return scratch = kEscape + to_hex(bytes_of(*content));
}

SqlValue decode(unsigned type, std::string_view bytes, std::string& scratch) {
  if (type == kBigint) return static_cast<int64_t>(bits_in(bytes));
  if (type == kInteger) return int64_t{static_cast<int32_t>(bits_in(bytes))};
  if (type == kDouble) return std::bit_cast<double>(bits_in(bytes));
  if (type == kBytes) return bytes_of(bytes);
  if (!bytes.starts_with(kEscape)) return bytes;
  scratch.clear();
  for (bytes.remove_prefix(1); bytes.size() >= 2; bytes.remove_prefix(2)) {
    unsigned char character = 0;
    std::from_chars(bytes.data(), bytes.data() + 2, character, 16);
    scratch += static_cast<char>(character);
  }
  return std::string_view(scratch);
}

}  // namespace redpoll::postgres

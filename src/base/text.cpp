#include "base/text.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>
#include <vector>

namespace redpoll {
namespace {

constexpr size_t kMaxQuoteBytes = 120;

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char character : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t replaced = diagonal + (character == b[j] ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replaced, row[j] + 1, diagonal + 1});
    }
  }
  return row.back();
}

}  // namespace

void append_text(std::string& out, std::string_view part) { out += part; }

void append_text(std::string& out, double number) {
  std::array<char, 32> digits{};
  const int length = std::snprintf(digits.data(), digits.size(), "%g", number);
  out.append(digits.data(), static_cast<size_t>(length));
}

void append_text(std::string& out, std::span<const int64_t> numbers) {
  out += '[';
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (i > 0) out += ", ";
    out += std::to_string(numbers[i]);
  }
  out += ']';
}

std::string quote(std::string_view untrusted) {
  constexpr std::string_view kHex = "0123456789abcdef";
  size_t length = std::min(untrusted.size(), kMaxQuoteBytes);
  while (length > 0 && length < untrusted.size() && continues_character(untrusted[length])) --length;
  std::string out = "'";
  for (const char character : untrusted.substr(0, length)) {
    const auto code = static_cast<unsigned char>(character);
    if (code < 0x20 || code == 0x7F) {
      out += text("\\x", kHex[code / 16], kHex[code % 16]);
    } else {
      out += character;
    }
  }
  return out + (length < untrusted.size() ? "...'" : "'");
}

std::string lower_case(std::string_view characters) {
  std::string lower(characters);
  for (char& character : lower) character = lower_case(character);
  return lower;
}

std::string_view trim_spaces(std::string_view characters) {
  characters.remove_prefix(std::min(characters.find_first_not_of(' '), characters.size()));
  return characters.substr(0, characters.find_last_not_of(' ') + 1);
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string out;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) out += separator;
    out += parts[i];
  }
  return out;
}

std::optional<std::string> nearest_word(std::string_view word, std::span<const std::string> candidates) {
  if (word.size() > kMaxQuoteBytes) return std::nullopt;
  std::optional<std::string> nearest;
  size_t least = std::max<size_t>(2, word.size() / 3) + 1;
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(word, candidate);
    if (distance < least) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

}  // namespace redpoll

// Building messages, without iostreams or a formatting library in the device's code.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace redpoll {

void append_text(std::string& out, std::string_view part);
void append_text(std::string& out, double number);
/// As "[2, 3]".
void append_text(std::string& out, std::span<const int64_t> numbers);

template <std::integral T>
void append_text(std::string& out, T number) {
  if constexpr (std::same_as<T, char>) {
    out += number;
  } else {
    out += std::to_string(number);
  }
}

/// The parts, one after another. A type joins in by overloading `append_text`.
template <class... Parts>
std::string text(const Parts&... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

/// Untrusted text in single quotes, fit for a one-line message: control characters are escaped and a
/// long text is cut.
std::string quote(std::string_view untrusted);

/// These change ASCII letters alone, whatever the locale.
constexpr char lower_case(char character) {
  return character >= 'A' && character <= 'Z' ? static_cast<char>(character - 'A' + 'a') : character;
}
std::string lower_case(std::string_view characters);

/// Without spaces at either end.
std::string_view trim_spaces(std::string_view characters);

std::string join(std::span<const std::string> parts, std::string_view separator = ", ");

/// The candidate that `word` is most likely a misspelling of, if any is near.
std::optional<std::string> nearest_word(std::string_view word, std::span<const std::string> candidates);

}  // namespace redpoll

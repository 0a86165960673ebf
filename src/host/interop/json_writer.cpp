#include <array>
#include <charconv>
#include <cmath>

#include "base/overloaded.h"
#include "host/interop/json.h"

namespace redpoll {
namespace {

void append_string(std::string& out, std::string_view letters) {
  constexpr std::string_view kEscaped = "\"\\\n\r\t";
  constexpr std::string_view kEscapes = "\"\\nrt";
  constexpr std::string_view kDigits = "0123456789abcdef";
  out += '"';
  for (const char letter : letters) {
    const auto code = static_cast<unsigned char>(letter);
    if (code >= ' ' && letter != '"' && letter != '\\') {
      out += letter;
    } else if (const size_t at = kEscaped.find(letter); at != std::string_view::npos) {
      out += text('\\', kEscapes[at]);
    } else {
      out += text("\\u00", kDigits[code / 16], kDigits[code % 16]);
    }
  }
  out += '"';
}

// The shortest digits that read back as the same number, and as a float.
std::string real_text(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  std::array<char, 32> digits{};
  const std::string letters(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  return letters.find_first_of(".e") == std::string::npos ? letters + ".0" : letters;
}

void append(std::string& out, const Json& json) {
  const auto append_list = [&](const Json::List& items) {
    out += '[';
    for (const Json& item : items) {
      if (&item != items.data()) out += ", ";
      append(out, item);
    }
    out += ']';
  };
  const auto append_object = [&](const Json::Object& members) {
    out += '{';
    for (const JsonMember& member : members) {
      if (&member != members.data()) out += ", ";
      append_string(out, member.key);
      append(out += ": ", member.json);
    }
    out += '}';
  };
  std::visit(
      Overloaded{
          [&](std::monostate) { out += "null"; }, [&](bool flag) { out += flag ? "true" : "false"; },
          [&](int64_t number) { out += text(number); }, [&](double number) { out += real_text(number); },
          [&](const std::string& letters) { append_string(out, letters); }, append_list, append_object},
      json.value);
}

}  // namespace

std::string to_python_json(const Json& json) {
  std::string out;
  append(out, json);
  return out;
}

}  // namespace redpoll

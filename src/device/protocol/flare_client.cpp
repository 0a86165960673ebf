#include "device/protocol/flare_client.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/base64.h"
#include "base/from_chars.h"
#include "base/shortest.h"
#include "base/tree.h"

namespace redpoll::protocol {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr size_t kMaxMembers = 1 << 16;

// A cursor over JSON text that finds values without parsing them.
class Scanner {
 public:
  explicit Scanner(std::string_view json) : rest_(json) {}

  bool at_end() { return peek() == '\0' && rest_.empty(); }

  char peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kSpace), rest_.size()));
    return rest_.empty() ? '\0' : rest_[0];
  }

  bool take(char character) {
    if (peek() != character) return false;
    rest_.remove_prefix(1);
    return true;
  }

  // The text of the next value: up to the next comma, colon or closing bracket that is not within it. Empty
  // if the text ends first.
  std::string_view value() {
    peek();
    size_t depth = 0;
    bool is_quoted = false;
    for (size_t end = 0; end < rest_.size(); ++end) {
      const char character = rest_[end];
      const bool closes = character == '}' || character == ']';
      if (is_quoted || character == '"') {
        if (character == '\\') ++end;
        if (character == '"') is_quoted = !is_quoted;
      } else if (depth == 0 && (closes || character == ',' || character == ':')) {
        const std::string_view found = rest_.substr(0, end);
        rest_.remove_prefix(end);
        return found.substr(0, found.find_last_not_of(kSpace) + 1);
      } else if (closes) {
        --depth;
      } else if (character == '{' || character == '[') {
        ++depth;
      }
    }
    return {};
  }

  bool number(double& out) {
    peek();
    // JSON has no infinity, so a server writes a number that no double holds.
    if (const std::string_view infinity = rest_.starts_with('-') ? "-1e999" : "1e999";
        rest_.starts_with(infinity)) {
      out = rest_.starts_with('-') ? -INFINITY : INFINITY;
      rest_.remove_prefix(infinity.size());
      return true;
    }
    const auto [end, failure] = floats::from_chars(rest_.data(), rest_.data() + rest_.size(), out);
    if (failure != std::errc()) return false;
    rest_.remove_prefix(static_cast<size_t>(end - rest_.data()));
    return true;
  }

 private:
  std::string_view rest_;
};

struct NestedNumbers {
  Scanner scanner;
  Shape shape;  // -1 until a list at that depth has ended
  std::vector<double> numbers;

  bool read(size_t depth) {
    if (!scanner.take('[')) return depth == shape.size() && scanner.number(numbers.emplace_back());
    if (depth == shape.size()) {
      if (depth == kMaxRank || !numbers.empty()) return false;
      shape.push_back(-1);
    }
    int64_t count = 0;
    for (; !scanner.take(']'); ++count) {
      if ((count > 0 && !scanner.take(',')) || !read(depth + 1)) return false;
    }
    if (shape[depth] < 0) shape[depth] = count;
    return shape[depth] == count;
  }
};

}  // namespace

Result<JsonMembers> json_members(std::string_view object) {
  Error malformed = invalid("it is not a JSON object: ", quote(object.substr(0, 200)));
  Scanner scanner(object);
  if (!scanner.take('{')) return malformed;
  JsonMembers members;
  while (!scanner.take('}')) {
    if (members.size() == kMaxMembers || (!members.empty() && !scanner.take(','))) return malformed;
    const Result<Tree> key = parse_json(scanner.value());
    if (!key.ok() || key->as<std::string>() == nullptr || !scanner.take(':')) return malformed;
    members.emplace_back(*key->as<std::string>(), scanner.value());
    if (members.back().second.empty()) return malformed;
  }
  if (!scanner.at_end()) return malformed;
  return members;
}

std::string_view member_of(const JsonMembers& members, std::string_view key) {
  const auto found = std::ranges::find(members, key, &JsonMembers::value_type::first);
  return found == members.end() ? std::string_view() : found->second;
}

Result<Bytes> read_base64(std::string_view quoted) {
  if (quoted.size() < 2 || quoted.front() != '"' || quoted.back() != '"')
    return invalid("it is not a string");
  const std::string_view encoded = quoted.substr(1, quoted.size() - 2);
  if (encoded.find('\\') == std::string_view::npos) return from_base64(encoded);
  // JSON may escape a slash.
  return from_base64(RP_TRY(RP_TRY(parse_json(quoted, quoted.size())).string()));
}

Result<Tensor> read_nested_numbers(std::string_view json) {
  NestedNumbers nested{Scanner(json)};
  if (!nested.read(0) || !nested.scanner.at_end()) return invalid("it is not evenly nested lists of numbers");
  return Tensor::from_bytes(DType::kFloat64, nested.shape, std::as_bytes(std::span(nested.numbers)));
}

namespace {

template <class Number>
void append_nested(Bytes& out, std::span<const Number> numbers, ShapeView shape) {
  if (shape.empty()) {
    if (std::isinf(numbers[0])) return append_bytes(out, numbers[0] < 0 ? "-1e999" : "1e999");
    Digits digits;
    return append_bytes(out, shortest_text(numbers[0], digits));
  }
  out.push_back(std::byte{'['});
  const auto each = static_cast<size_t>(element_count(shape.subspan(1)));
  for (size_t i = 0; i < static_cast<size_t>(shape[0]); ++i) {
    if (i > 0) out.push_back(std::byte{','});
    append_nested(out, numbers.subspan(i * each, each), shape.subspan(1));
  }
  out.push_back(std::byte{']'});
}

}  // namespace

void append_nested_numbers(Bytes& out, std::span<const float> numbers, ShapeView shape) {
  append_nested(out, numbers, shape);
}

void append_nested_numbers(Bytes& out, std::span<const double> numbers, ShapeView shape) {
  append_nested(out, numbers, shape);
}

std::string percent_encoded(std::string_view plain) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  constexpr std::string_view kUnreserved =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._";
  std::string encoded;
  for (const char character : plain) {
    const auto code = static_cast<unsigned char>(character);
    if (kUnreserved.find(character) != std::string_view::npos) {
      encoded += character;
    } else {
      encoded += {'%', kDigits[code / 16], kDigits[code % 16]};
    }
  }
  return encoded;
}

}  // namespace redpoll::protocol

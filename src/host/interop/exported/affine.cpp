#include "host/interop/exported/affine.h"

#include <cctype>
#include <charconv>
#include <cstdlib>

#include "base/tensor.h"

namespace redpoll::exported {
namespace {

using Parsed = std::optional<Affine>;

constexpr int kMaxDepth = 32;

// Keeps every number small enough that the next product cannot overflow.
Parsed bounded(const Affine& value) {
  if (std::abs(value.constant) > kMaxElements || std::abs(value.scale) > kMaxElements) return std::nullopt;
  return value;
}

Parsed add(const Parsed& a, const Parsed& b) {
  if (!a || !b || (a->scale != 0 && b->scale != 0 && a->symbol != b->symbol)) return std::nullopt;
  return bounded({a->constant + b->constant, a->scale + b->scale, a->scale != 0 ? a->symbol : b->symbol});
}

Parsed multiply(const Parsed& a, const Parsed& b) {
  if (!a || !b || (a->scale != 0 && b->scale != 0)) return std::nullopt;
  return bounded({a->constant * b->constant, a->scale * b->constant + a->constant * b->scale,
                  a->scale != 0 ? a->symbol : b->symbol});
}

Parsed negate(const Parsed& value) { return multiply(value, Affine{.constant = -1}); }

// By recursive descent.
class Parser {
 public:
  explicit Parser(std::string_view expression) : rest_(expression) {}

  Parsed whole() {
    const Parsed value = sum(0);
    return rest_.empty() ? value : std::nullopt;
  }

 private:
  bool accept(char token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view identifier() {
    size_t length = 0;
    while (length < rest_.size() &&
           (std::isalnum(static_cast<unsigned char>(rest_[length])) != 0 || rest_[length] == '_')) {
      ++length;
    }
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return taken;
  }

  Parsed closed(const Parsed& value) { return accept(')') ? value : std::nullopt; }

  Parsed sum(int depth) {
    Parsed value = product(depth);
    while (value) {
      const bool subtracts = accept('-');
      if (!subtracts && !accept('+')) break;
      value = add(value, subtracts ? negate(product(depth)) : product(depth));
    }
    return value;
  }

  Parsed product(int depth) {
    Parsed value = atom(depth);
    while (value && accept('*')) value = multiply(value, atom(depth));
    return value;
  }

  Parsed atom(int depth) {
    if (depth > kMaxDepth) return std::nullopt;
    if (accept('-')) return negate(atom(depth + 1));
    if (accept('(')) return closed(sum(depth + 1));
    const std::string_view name = identifier();
    if (name.empty()) return std::nullopt;
    if (accept('(')) return closed(call(name, depth + 1));
    if (std::isdigit(static_cast<unsigned char>(name[0])) == 0) return Affine{.scale = 1, .symbol = name};
    int64_t number = 0;
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
    return error == std::errc() && end == name.data() + name.size() ? bounded({number}) : std::nullopt;
  }

  Parsed call(std::string_view function, int depth) {
    if (function == "Integer") return sum(depth);
    if (function == "Symbol" && accept('\'')) {
      const std::string_view name = identifier();
      if (!accept('\'')) return std::nullopt;
      rest_.remove_prefix(std::min(rest_.find(')'), rest_.size()));  // what SymPy assumes of it
      return Affine{.scale = 1, .symbol = name};
    }
    if (function != "Add" && function != "Mul") return std::nullopt;
    Parsed value = sum(depth);
    while (value && accept(',')) value = (function == "Add" ? add : multiply)(value, sum(depth));
    return value;
  }

  std::string_view rest_;
};

}  // namespace

std::optional<Affine> parse_affine(std::string_view expression) { return Parser(expression).whole(); }

}  // namespace redpoll::exported

#include "host/job/overrides.h"

#include <algorithm>
#include <charconv>

#include "base/overloaded.h"
#include "host/job/toml.h"

namespace redpoll {
namespace {

// "a, b" or "[a, b]".
Tree unquoted_list(std::string_view written) {
  if (written.starts_with('[') && written.ends_with(']')) written = written.substr(1, written.size() - 2);
  Tree::List items;
  while (!written.empty()) {
    std::string_view item = written.substr(0, written.find(','));
    written.remove_prefix(std::min(written.size(), item.size() + 1));
    while (item.starts_with(' ')) item.remove_prefix(1);
    while (item.ends_with(' ')) item.remove_suffix(1);
    items.emplace_back(std::string(item));
  }
  return items;
}

}  // namespace

Tree parse_override(const Field& field, const std::string& written) {
  const Result<Tree> parsed = parse_toml("value = " + written);
  const bool valid = parsed.ok() && parsed->as<Tree::Table>()->size() == 1;
  const Tree value = valid ? parsed->as<Tree::Table>()->front().second : Tree(written);
  // What a shell user or Python writes, though TOML does not.
  const bool is_python_flag = written == "True" || written == "False";
  const auto lenient_number = [&] {
    double number = 0;
    const char* const end = written.data() + written.size();
    const auto [stop, failure] = std::from_chars(written.data(), end, number);
    return !valid && failure == std::errc() && stop == end ? Tree(number) : value;
  };
  return std::visit(
      Overloaded{
          [&](const IntegerField&) { return lenient_number(); },
          [&](const NumberField&) { return lenient_number(); },
          [&](const FlagField&) { return is_python_flag ? Tree(written == "True") : value; },
          [&](const ListField&) {
            const bool is_quoted = value.as<Tree::List>() != nullptr || value.as<std::string>() != nullptr;
            return valid && is_quoted ? value : unquoted_list(written);
          },
          [&](const TreeField&) {
            if (valid) return Tree(value);
            if (is_python_flag) return Tree(written == "True");
            // Numbers such as "28,28" are a list.
            const Result<Tree> list = parse_toml(text("value = [", written, "]"));
            return list.ok() && written.find(',') != std::string::npos ? *list->find("value") : Tree(written);
          },
          [&](const auto&) { return value.as<std::string>() != nullptr ? value : Tree(written); },
      },
      field);
}

}  // namespace redpoll

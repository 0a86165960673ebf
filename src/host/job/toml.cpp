#include <toml++/toml.h>

#include <algorithm>

#include "host/job/toml.h"

namespace redpoll {
namespace {

Result<Tree> convert(const toml::node& node, int depth) {
  const int64_t line = node.source().begin.line;
  if (depth > kMaxTreeDepth)
    return invalid("line ", line, ": nesting is limited to ", kMaxTreeDepth, " levels");
  Tree tree;
  if (const toml::table* table = node.as_table()) {
    Tree::Table entries;
    for (const auto& [key, child] : *table)
      entries.emplace_back(key.str(), RP_TRY(convert(child, depth + 1)));
    std::ranges::stable_sort(entries, {}, [](const auto& entry) { return entry.second.line; });
    tree = std::move(entries);
  } else if (const toml::array* array = node.as_array()) {
    Tree::List items;
    for (const toml::node& child : *array) items.push_back(RP_TRY(convert(child, depth + 1)));
    tree = std::move(items);
  } else if (const auto* string = node.as_string()) {
    tree = string->get();
  } else if (const auto* integer = node.as_integer()) {
    tree = integer->get();
  } else if (const auto* number = node.as_floating_point()) {
    tree = number->get();
  } else if (const auto* flag = node.as_boolean()) {
    tree = flag->get();
  } else {
    return invalid("line ", line, ": no key takes a date or a time of day; text needs quotes");
  }
  tree.line = line;
  return tree;
}

std::string_view line_of(std::string_view source, size_t number) {
  for (; number > 1 && source.find('\n') != std::string_view::npos; --number) {
    source.remove_prefix(source.find('\n') + 1);
  }
  return source.substr(0, source.find_first_of("\r\n"));
}

}  // namespace

Result<Tree> parse_toml(std::string_view source) {
  if (source.size() > kMaxTreeText)
    return invalid("the text is longer than the limit of ", kMaxTreeText, " bytes");
  // toml++ recurses once for each part of a dotted key, and has no limit of its own on them.
  constexpr ptrdiff_t kMaxDots = 4096;
  if (std::ranges::count(source, '.') > kMaxDots)
    return invalid("the text has more than ", kMaxDots, " dots");
  try {
    return convert(toml::parse(source), 0);
  } catch (const toml::parse_error& error) {
    const toml::source_position& position = error.source().begin;
    return invalid("line ", position.line, ", column ", position.column, ": ", quote(line_of(source, position.line)),
                   " is not valid TOML: ", error.description());
  }
}

}  // namespace redpoll

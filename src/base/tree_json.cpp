#include <limits>
#include <nlohmann/json.hpp>

#include "base/overloaded.h"
#include "base/tree.h"

namespace redpoll {
namespace {

using Json = nlohmann::ordered_json;

Result<Tree> from_library(const Json& json, int depth) {
  if (depth > kMaxTreeDepth) return invalid("nesting is limited to ", kMaxTreeDepth, " levels");
  if (json.is_object()) {
    Tree::Table entries;
    for (const auto& entry : json.items()) {
      entries.emplace_back(entry.key(), RP_TRY(from_library(entry.value(), depth + 1)));
    }
    return Tree(std::move(entries));
  }
  if (json.is_array()) {
    Tree::List items;
    for (const Json& item : json) items.push_back(RP_TRY(from_library(item, depth + 1)));
    return Tree(std::move(items));
  }
  if (json.is_string()) return Tree(json.get<std::string>());
  if (json.is_boolean()) return Tree(json.get<bool>());
  const bool huge = json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
  if (json.is_number_float() || huge) return Tree(json.get<double>());
  if (json.is_number()) return Tree(json.get<int64_t>());
  return Tree();
}

Json to_library(const Tree& tree) {
  return std::visit(Overloaded{
                        [](std::monostate) { return Json(); },
                        [](const Tree::List& items) {
                          Json json = Json::array();
                          for (const Tree& item : items) json.push_back(to_library(item));
                          return json;
                        },
                        [](const Tree::Table& entries) {
                          Json json = Json::object();
                          for (const auto& [key, child] : entries) json[key] = to_library(child);
                          return json;
                        },
                        [](const auto& plain) { return Json(plain); },
                    },
                    tree.value);
}

}  // namespace

Result<Tree> parse_json(std::string_view source, size_t limit) {
  if (source.size() > limit) return invalid("the text is longer than the limit of ", limit, " bytes");
  bool too_deep = false;
  const auto watch_depth = [&](int depth, Json::parse_event_t, Json&) {
    too_deep = too_deep || depth > kMaxTreeDepth;
    return !too_deep;
  };
  try {
    const Json json = Json::parse(source, watch_depth);
    if (too_deep) return invalid("nesting is limited to ", kMaxTreeDepth, " levels");
    return from_library(json, 0);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    return invalid("not valid JSON: ", message.substr(message.find("] ") + 2));
  }
}

std::string to_json(const Tree& tree, bool indented) {
  return to_library(tree).dump(indented ? 2 : -1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace redpoll

// JSON as Python writes it, in a tree whose every access is checked. Only json.cpp sees the parser, which is
// slow to compile.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/result.h"

namespace redpoll {

struct JsonMember;

struct Json {
  using List = std::vector<Json>;
  using Object = std::vector<JsonMember>;  // in the file's order
  std::variant<std::monostate, bool, int64_t, double, std::string, List, Object> value;

  /// Null if there is no such member, or it is JSON's null.
  const Json* find(std::string_view key) const;
  Result<const Json*> member(std::string_view key) const;
  /// The member `key` of an object, for changing it. One that is missing is added as null.
  Json& operator[](std::string_view key);

  // These read the member `key`, or without one the value itself.
  Result<bool> flag(std::string_view key = {}) const;
  Result<int64_t> integer(std::string_view key = {}) const;
  /// Also from an integer, or the strings "Infinity", "-Infinity" and "NaN".
  Result<double> real(std::string_view key = {}) const;
  Result<std::string_view> string(std::string_view key = {}) const;
  Result<std::span<const Json>> list(std::string_view key = {}) const;
  Result<std::span<const JsonMember>> object(std::string_view key = {}) const;
  /// The one member of an object that stands for a union.
  Result<const JsonMember*> choice(std::string_view key = {}) const;

  /// Empty unless the member is a string.
  std::string_view optional_string(std::string_view key) const;
};

struct JsonMember {
  std::string key;
  Json json;
};

inline Json json_object(Json::Object members = {}) { return {std::move(members)}; }
inline Json json_list(Json::List items = {}) { return {std::move(items)}; }
inline Json json_string(std::string_view letters) { return {std::string(letters)}; }
/// A union is an object with one member.
Json json_choice(std::string_view key, Json content);

/// Takes Python's bare Infinity, -Infinity and NaN too. Size and nesting are limited.
Result<Json> parse_json_document(std::string_view letters);

/// As `json.dumps` writes it, except that text beyond ASCII stays UTF-8.
std::string to_python_json(const Json& json);

}  // namespace redpoll

// JSON in other programs' files. Redpoll's own messages need only `parse_json` and `to_json`, in tree.h.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/tree.h"

namespace redpoll {

/// JSON as Python writes it in PyTorch's archives, with bare Infinity, -Infinity and NaN. Repeated keys are
/// kept. Size, nesting and the number of values are limited.
Result<Tree> parse_python_json(std::string_view source);

/// As Python's `json.dumps` writes it, except that text beyond ASCII stays UTF-8.
std::string to_python_json(const Tree& tree);

/// A value that the parser has just added to its tree.
struct ParsedValue {
  const Tree& value;                       // a list or table is still empty
  std::span<const std::string_view> keys;  // one for each list or table around it; a list's is empty
  size_t count;                            // of values so far, this one included

  bool is_container() const {
    return value.as<Tree::List>() != nullptr || value.as<Tree::Table>() != nullptr;
  }
};

struct JsonOptions {
  /// Sees each value, and stops the parser by failing. It must limit the nesting.
  Status (*check)(const ParsedValue& parsed);
  std::string_view syntax_error = "not valid JSON";  // how such an error starts
  bool keeps_repeated_keys = false;  // otherwise a key keeps its first position, and takes its last value
  bool reads_non_finite = false;     // Python's Infinity, -Infinity and NaN
};

/// The caller limits the text's size.
Result<Tree> parse_json_with(std::string_view source, const JsonOptions& options);

}  // namespace redpoll

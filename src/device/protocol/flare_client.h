// A device's side of NVIDIA FLARE's payloads. They can be huge, so they are scanned, and never become trees.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/tensor.h"

namespace redpoll::protocol {

/// A JSON object's keys, each with its value's text, which points into the object's and is not yet checked.
using JsonMembers = std::vector<std::pair<std::string, std::string_view>>;

Result<JsonMembers> json_members(std::string_view object);
/// Empty if there is no such key.
std::string_view member_of(const JsonMembers& members, std::string_view key);

/// From a JSON string, with its quotes.
Result<Bytes> read_base64(std::string_view quoted);

/// Nested lists of numbers, or one number, as float64.
Result<Tensor> read_nested_numbers(std::string_view json);
/// As lists nested to `shape`, which has as many elements. None may be NaN; infinity is written as 1e999.
void append_nested_numbers(Bytes& out, std::span<const float> numbers, ShapeView shape);
void append_nested_numbers(Bytes& out, std::span<const double> numbers, ShapeView shape);

/// Any text as one segment of a path, or one value of a query.
std::string percent_encoded(std::string_view plain);

}  // namespace redpoll::protocol

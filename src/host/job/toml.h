// TOML as a `Tree`: whole job files, and the values of `--set KEY=VALUE`.
#pragma once

#include <string_view>

#include "base/options.h"

namespace redpoll {

/// Errors start with the line.
Result<Tree> parse_toml(std::string_view source);

/// The value that the text after the "=" stands for, given its key's type. It is TOML, with the rules that a
/// shell makes awkward relaxed: strings need no quotes, and lists no brackets.
Tree parse_override(const Field& field, const std::string& written);

}  // namespace redpoll

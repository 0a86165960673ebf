// The values of `--set KEY=VALUE`, which are TOML with the rules that a shell makes awkward relaxed.
#pragma once

#include "base/options.h"

namespace redpoll {

/// The value that the text after the "=" stands for, given its key's type. Strings need no quotes.
Tree parse_override(const Field& field, const std::string& written);

}  // namespace redpoll

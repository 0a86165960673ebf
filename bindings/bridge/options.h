// An app's options, as Kotlin and JavaScript spell them. A wrapper passes each on without knowing it, and it
// is checked here against the core's one list.
#pragma once

#include "base/options.h"
#include "bridge/fields.h"

namespace redpoll::bridge {

/// Reads each field `option.NAME` into `options`, and gives them as a table with the core's names.
///
/// NAME is the option's name in camel case, such as `maxClipNorm`; a time is in milliseconds, and its name
/// ends with `Ms`. The field holds JSON, or nothing for an option that is left at its default, or any other
/// text to describe a value that JSON cannot hold. Each field `own.NAME` names an option that the wrapper
/// handles itself, so that a misspelling of it gets the right suggestion.
Result<Tree> read_app_options(const Fields& fields, const OptionList& options);

}  // namespace redpoll::bridge

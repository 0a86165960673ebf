// The part of `validate` that needs no more than one program.
#pragma once

#include "base/result.h"
#include "engine/model/program.h"

namespace redpoll {

/// How deeply lists may nest in an argument. ATen's own go two deep.
constexpr int kMaxListDepth = 8;

/// Values are defined once and before use, symbols and sizes are in range, and all text is UTF-8.
Status validate_program(const Program& program);

}  // namespace redpoll

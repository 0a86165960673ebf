// An archive holds one mode of a module. This derives the other from a program exported in training mode.
#pragma once

#include <optional>

#include "program/program.h"

namespace redpoll::exported {

/// The program without dropout or stochastic depth, normalising by running statistics and changing no state;
/// nothing if it has none of those. Its arguments must be named, and its values defined before use.
std::optional<Program> evaluation_of(const Program& training);

}  // namespace redpoll::exported

// The redpoll command.
#pragma once

#include <span>
#include <string>

namespace redpoll {

/// `arguments` are those after the program's name. Writes to standard output and standard error, and returns
/// the exit status: 0, 1 for an error, 2 for wrong usage, or 130 when interrupted.
int run_command_line(std::span<const std::string> arguments);

}  // namespace redpoll

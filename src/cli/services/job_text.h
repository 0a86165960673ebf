// A server's JSON about its jobs, as text for the terminal.
#pragma once

#include <span>
#include <string>

#include "base/tree.h"

namespace redpoll {

std::string list_text(std::span<const Tree> jobs);
std::string status_text(const Tree& status);

/// "12 of 200 rounds"
std::string progress_of(const Tree& job);
/// Empty unless a version could not be scored.
std::string failure_text(const Tree& status);

}  // namespace redpoll

// A server's JSON about its jobs, as text for the terminal.
#pragma once

#include <span>
#include <string>

#include "base/tree.h"

namespace redpoll {

std::string list_text(std::span<const Tree> jobs);
std::string status_text(const Tree& status);

// Each takes the reply of the route of that name.
std::string versions_text(const Tree& versions);
std::string events_text(const Tree& events);
std::string settings_text(const Tree& settings);
/// The end of a status: the latest events, and the changes that wait.
std::string steering_text(const Tree& events, const Tree& settings);

/// "version 3, and version 5 to 10% of devices", from a reply's `published`; empty if there is none.
std::string published_text(const Tree& reply);
/// "12 of 200 rounds"
std::string progress_of(const Tree& job);
/// Empty unless a version could not be scored.
std::string failure_text(const Tree& status);

}  // namespace redpoll

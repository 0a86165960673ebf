// Where Redpoll keeps what it must remember for the user who runs it.
#pragma once

#include <cstdlib>
#include <string>

namespace redpoll {

/// `$XDG_STATE_HOME/redpoll`, or else `$HOME/.local/state/redpoll`; empty without either. It may not exist
/// yet.
inline std::string user_state_folder() {
  // The XDG specification has a relative path ignored.
  if (const char* base = std::getenv("XDG_STATE_HOME"); base != nullptr && base[0] == '/')
    return std::string(base) + "/redpoll";
  const char* home = std::getenv("HOME");
  return home != nullptr && home[0] != '\0' ? std::string(home) + "/.local/state/redpoll" : "";
}

}  // namespace redpoll

// Who a device is. It is stored before the server hears of it, so that no kill or lost reply makes a
// stranger.
#pragma once

#include "device/runner/records.h"

namespace redpoll::sdk {

struct Identity {
  std::string asked;   // the id that the app gave, or the random one in its place
  std::string device;  // the same, or with a suffix if another had taken it
  std::string credential;
  std::string enrolled_in;  // a job's name
};

/// The stored one, or a new one. Refuses storage that belongs to another than `asked`, which may be empty.
Result<Identity> open_identity(Records& records, const Host& host, const std::string& asked);

/// In two copies, as nothing can replace it.
Status save_identity(Records& records, const Identity& identity);

/// Gives it another suffix, and a credential to go with that.
Status rename_identity(Records& records, const Host& host, Identity& identity);

}  // namespace redpoll::sdk

// A device's id and credential. They are stored before the server hears of them, so that the device is still
// the same one after a kill or a lost reply.
#pragma once

#include "device/runner/state/records.h"

namespace redpoll::sdk {

struct Identity {
  std::string asked;   // the id that the app gave, or the random one in its place
  std::string device;  // the same, but for a suffix that release 0.1.0 may have added
  std::string credential;
  std::string enrolled_in;  // a job's name
  bool is_stored = false;   // it is in storage, so the next run is the same device
};

/// The stored one, or a new one. Refuses storage that belongs to another than `asked`, which may be empty,
/// and storage in which both copies are damaged.
Result<Identity> open_identity(Records& records, const Host& host, const std::string& asked);

/// In two copies, as nothing can replace it.
Status save_identity(Records& records, const Identity& identity);

}  // namespace redpoll::sdk

// SQLite's files, written so that a large commit does not hold up the commits of other databases.
#pragma once

namespace redpoll {

/// The name of a VFS that is SQLite's usual one, but syncs a file after every few megabytes. A sync waits for
/// all that the disk was given before it, so one of 200 MB would stall every other for as long.
const char* paced_vfs();

}  // namespace redpoll

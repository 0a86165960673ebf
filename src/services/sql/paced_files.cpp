#include "services/sql/paced_files.h"

#include <sqlite3.h>

#include <cstddef>

namespace redpoll {
namespace {

constexpr int kBytesBetweenSyncs = 8 << 20;

// It lies behind the usual VFS's own record of a file, which goes on being that VFS's.
struct Pace {
  sqlite3_io_methods methods;  // the usual ones, but for the two below
  const sqlite3_io_methods* usual;
  int unsynced;
};

Pace& pace_of(sqlite3_file* file) {
  return *reinterpret_cast<Pace*>(const_cast<sqlite3_io_methods*>(file->pMethods));
}

int sync_paced(sqlite3_file* file, int flags) {
  pace_of(file).unsynced = 0;
  return pace_of(file).usual->xSync(file, flags);
}

int write_paced(sqlite3_file* file, const void* bytes, int count, sqlite3_int64 offset) {
  Pace& pace = pace_of(file);
  const int written = pace.usual->xWrite(file, bytes, count, offset);
  pace.unsynced += count;
  if (written != SQLITE_OK || pace.unsynced < kBytesBetweenSyncs) return written;
  return sync_paced(file, SQLITE_SYNC_NORMAL | SQLITE_SYNC_DATAONLY);
}

sqlite3_vfs& usual_vfs() {
  static sqlite3_vfs* const kUsual = sqlite3_vfs_find(nullptr);
  return *kUsual;
}

int start_of_pace() { return (usual_vfs().szOsFile / int{alignof(Pace)} + 1) * int{alignof(Pace)}; }

int open_paced(sqlite3_vfs* /*paced*/, const char* name, sqlite3_file* file, int flags, int* flags_out) {
  const int opened = usual_vfs().xOpen(&usual_vfs(), name, file, flags, flags_out);
  if (opened != SQLITE_OK || (flags & (SQLITE_OPEN_MAIN_DB | SQLITE_OPEN_WAL)) == 0) return opened;
  Pace& pace = *reinterpret_cast<Pace*>(reinterpret_cast<std::byte*>(file) + start_of_pace());
  pace = {*file->pMethods, file->pMethods, 0};
  pace.methods.xWrite = write_paced;
  pace.methods.xSync = sync_paced;
  file->pMethods = &pace.methods;
  return opened;
}

}  // namespace

const char* paced_vfs() {
  static sqlite3_vfs paced = usual_vfs();
  [[maybe_unused]] static const int kRegistered = [] {
    paced.zName = "redpoll-paced";
    paced.szOsFile = start_of_pace() + int{sizeof(Pace)};
    paced.xOpen = open_paced;
    return sqlite3_vfs_register(&paced, 0);
  }();
  return paced.zName;
}

}  // namespace redpoll

// The bases of a server's jobs, each stored once under its hash. A state folder has them as files. A shared
// database has them as rows, of which each replica keeps a copy as a file, so that it can map it.
#pragma once

#include "base/pieces.h"
#include "services/sql/database.h"

namespace redpoll {

/// An error of kind `kIo` is the storage's and may pass. Any other means that the base is missing or damaged.
/// Each `sha256` must have passed `is_sha256`.
class Bases {
 public:
  /// `folder` is the server's. `database` must outlive it.
  Bases(Database& database, const std::string& folder) : database_(database), folder_(folder_in(folder)) {}

  static std::string folder_in(const std::string& server_folder) { return server_folder + "/bases"; }

  /// Maps its file, which a replica may first have to copy from the rows. It does not read a file that is
  /// there.
  Result<SharedBytes> open(const std::string& sha256);
  /// Deletes a replica's copy, which may be damaged. False if the file is the only one, and so stays.
  bool drop_copy(const std::string& sha256) const;
  /// Deletes its file and its rows.
  void erase(const Transaction& transaction, const std::string& sha256) const;
  /// Deletes what a kill left half written.
  void drop_unfinished_files() const;

  /// Writes the file durably and maps it, unless the source has another hash. It does not use the database,
  /// so any thread may call it.
  Result<SharedBytes> put_file(const std::string& sha256, const ByteSource& source) const;
  /// Maps a copy of any bytes from a file that has no name, and so goes with the mapping.
  Result<SharedBytes> map_unnamed(const Pieces& pieces) const;
  /// For a shared database. Writes as many rows as suit one transaction, and gives the next `from`. The base
  /// is stored once that is its size.
  static uint64_t put_rows(const Transaction& transaction, const std::string& sha256, const SharedBytes& base,
                           uint64_t from);

  /// Checks the hash on the way. `transaction` is the target's.
  Status copy_to(const Bases& target, const Transaction& transaction, const std::string& sha256);

 private:
  Status read_rows(const std::string& sha256, const ByteSink& sink);

  Database& database_;
  std::string folder_;
};

}  // namespace redpoll

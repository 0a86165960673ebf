// What SQLite does not notice about its own files: that they have lost commits, or were moved or deleted.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "base/result.h"

namespace redpoll {

/// A database file with its log, and a small file beside them that counts its commits.
///
/// To SQLite, a log that is missing or cut is only a shorter history. The database counts its commits too,
/// and the file is written after each, so the file is ahead only if the database has lost some.
class DatabaseFiles {
 public:
  explicit DatabaseFiles(std::string database) : database_(std::move(database)) {}
  DatabaseFiles(const DatabaseFiles&) = delete;
  DatabaseFiles& operator=(const DatabaseFiles&) = delete;
  ~DatabaseFiles();

  static std::string count_file_of(const std::string& database);
  /// What that file says, if it is there. It says 0 while the database is being made.
  std::optional<int64_t> recorded_commits() const;
  /// Of the database's file with this suffix, such as "-wal"; nothing if there is none.
  std::optional<int64_t> size_of(const char* suffix) const;

  /// For a database without a count, as release 0.1.0 left it: whether the log's index tells of commits that
  /// are in neither the log nor the database. Opening the database rewrites the index, so ask before that.
  bool index_shows_loss() const;

  /// Makes those of a new database. SQLite gives the log the permissions of the database.
  Status create() const;
  /// Only the database's own file, empty.
  Status create_empty() const;
  Status keep_private() const;

  /// A count that fails to be written only lags, which is safe.
  void record(int64_t commits);
  /// Puts the count on the disk.
  void sync() const;

  /// Whether the database and its log are the files that they were at `remember`, and no shorter.
  bool are_whole() const;
  /// After SQLite has worked on them. False, with nothing remembered, if they are other files than before.
  bool remember();

 private:
  struct FileStatus {
    uint64_t inode = 0;  // 0 if there is no such file
    int64_t size = 0;
  };

  FileStatus status_of(const char* suffix) const;

  std::string database_;
  int count_file_ = -1;
  std::array<FileStatus, 2> seen_{};  // the database and its log
};

}  // namespace redpoll

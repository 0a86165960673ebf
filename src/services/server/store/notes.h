// Small texts by name, of a job or, under `kNoJob`, of the server.
#pragma once

#include "services/server/store/records.h"
#include "services/sql/database.h"

namespace redpoll {

/// The server's note on where `state copy --move` has taken its state.
constexpr std::string_view kMovedNote = "moved_to";

inline std::optional<std::string> read_note(Database& database, int64_t job, std::string_view name) {
  std::optional<std::string> content;
  database.read("SELECT content FROM notes WHERE job = ? AND name = ?", {job, name},
                [&](const SqlRow& row) { content = row.text(0); });
  return content;
}

inline void write_note(const Transaction& transaction, int64_t job, std::string_view name,
                       std::string_view content) {
  transaction.write(
      "INSERT INTO notes VALUES (?, ?, ?) ON CONFLICT (job, name) DO UPDATE SET content = excluded.content",
      {job, name, content});
}

}  // namespace redpoll

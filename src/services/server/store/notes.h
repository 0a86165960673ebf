// Small texts by name, of a job or of the server.
#pragma once

#include "services/sql/database.h"

namespace redpoll {

inline std::optional<std::string> read_note(Database& database, int64_t job, std::string_view name) {
  std::optional<std::string> content;
  database.read("SELECT content FROM notes WHERE job = ? AND name = ?", {job, name},
                [&](const SqlRow& row) { content = row.text(0); });
  return content;
}

inline void write_note(Database& database, int64_t job, std::string_view name, std::string_view content) {
  database.write(
      "INSERT INTO notes VALUES (?, ?, ?) ON CONFLICT (job, name) DO UPDATE SET content = excluded.content",
      {job, name, content});
}

}  // namespace redpoll

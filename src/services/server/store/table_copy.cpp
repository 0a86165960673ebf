#include "services/server/store/table_copy.h"

#include <algorithm>
#include <deque>

#include "services/server/store/job_rows.h"
#include "services/server/store/schema.h"

namespace redpoll {
namespace {

// A page of rows is in memory at once, and a blob's part has half a megabyte.
constexpr int kBlobsAtOnce = 16;
constexpr int kRowsAtOnce = 4096;

std::string placeholders(size_t values) { return join(std::vector<std::string>(values, "?")); }

// An older release's rows lack the last columns. PostgreSQL gives those their defaults by itself, and SQLite
// only if the others are named.
const char* insert_into(Database& target, const Table& table, size_t values) {
  std::vector<std::string> columns;
  if (!target.is_shared()) {
    target.read("SELECT name FROM pragma_table_info(?) ORDER BY cid LIMIT ?",
                {table.name, static_cast<int64_t>(values)},
                [&](const SqlRow& row) { columns.emplace_back(row.text(0)); });
  }
  return interned(text("INSERT INTO ", table.name, columns.empty() ? "" : text(" (", join(columns), ")"),
                       " VALUES (", placeholders(values), ")"));
}

// A row's primary key, kept beyond the visit to the row.
struct RowKey {
  void keep(std::span<const SqlValue> of_row) {
    for (const SqlValue& value : of_row) {
      const auto* content = std::get_if<std::string_view>(&value);
      values.push_back(content != nullptr ? SqlValue(std::string_view(texts.emplace_back(*content))) : value);
    }
  }

  std::deque<std::string> texts;
  std::vector<SqlValue> values;
};

int64_t copy_table(Database& source, Database& target, const Transaction& transaction, const Table& table,
                   JobKeys keys) {
  const auto key_size = static_cast<size_t>(std::ranges::count(std::string_view(table.key), ',') + 1);
  const int page = std::string_view(table.name) == "blobs" ? kBlobsAtOnce : kRowsAtOnce;
  const std::string order = text(" ORDER BY ", table.key, " LIMIT ", page);
  const char* first = interned(text("SELECT * FROM ", table.name, " WHERE job >= ? AND job <= ?", order));
  const char* next = interned(text("SELECT * FROM ", table.name, " WHERE (", table.key, ") > (",
                                   placeholders(key_size), ") AND job <= ?", order));
  const char* insert = nullptr;
  int64_t rows = 0;
  for (RowKey last{.values = {keys.first}}; !target.failure();) {
    const int64_t before = rows;
    RowKey after = std::exchange(last, {});
    after.values.emplace_back(keys.last);
    source.read(rows == 0 ? first : next, after.values, [&](const SqlRow& row) {
      if (insert == nullptr) insert = insert_into(target, table, row.values().size());
      transaction.write(insert, row.values());
      if (++rows == before + page) last.keep(row.values().first(key_size));
    });
    if (rows < before + page) break;
  }
  return rows;
}

}  // namespace

bool has_any_row(Database& database) {
  return std::ranges::any_of(server_tables(), [&](const Table& table) {
    return database.read_integer(interned(text("SELECT 1 FROM ", table.name, " LIMIT 1"))) != 0;
  });
}

int64_t copy_rows(Database& source, Database& target, const Transaction& transaction, JobKeys keys) {
  int64_t rows = 0;
  for (const Table& table : server_tables()) {
    if (source.has_table(table.name)) rows += copy_table(source, target, transaction, table, keys);
  }
  return rows;
}

}  // namespace redpoll

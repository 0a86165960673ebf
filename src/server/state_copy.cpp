#include "server/state_copy.h"

#include <algorithm>
#include <deque>
#include <filesystem>

#include "server/state_folder.h"
#include "server/store/postgres/postgres.h"

namespace redpoll {
namespace {

namespace fs = std::filesystem;

// A page of rows is in memory at once, and a blob's part has half a megabyte.
constexpr int kBlobsAtOnce = 16;
constexpr int kRowsAtOnce = 4096;

std::string places_for(size_t values) { return join(std::vector<std::string>(values, "?")); }

class Copier {
 public:
  Copier(std::unique_ptr<Database> source, std::unique_ptr<Database> target)
      : source_(std::move(source)), target_(std::move(target)) {}

  Status copy(StateCopy& done) {
    target_->take_turn();
    for (const Table& table : server_tables()) {
      target_->read(kept(text("SELECT job FROM ", table.name, " LIMIT 1")), {}, [&](const SqlRow&) {
        target_->fail(invalid(done.to, ": it already holds a server's state; copy to an empty database"));
      });
    }
    for (const Table& table : server_tables()) {
      const int64_t rows = copy_table(table);
      done.rows += rows;
      if (std::string_view(table.name) == "jobs") done.jobs = rows;
    }
    if (const Status read = source_->commit(); !read.ok()) target_->fail(read.error());
    return target_->commit();
  }

 private:
  const char* kept(std::string sql) { return statements_.emplace_back(std::move(sql)).c_str(); }

  int64_t copy_table(const Table& table) {
    const auto key_size = static_cast<size_t>(std::ranges::count(std::string_view(table.key), ',') + 1);
    const int page = std::string_view(table.name) == "blobs" ? kBlobsAtOnce : kRowsAtOnce;
    const std::string order = text(" ORDER BY ", table.key, " LIMIT ", page);
    const char* first = kept(text("SELECT * FROM ", table.name, order));
    const char* next = kept(
        text("SELECT * FROM ", table.name, " WHERE (", table.key, ") > (", places_for(key_size), ")", order));
    const char* insert = nullptr;
    int64_t rows = 0;
    for (Key last; !target_->failure();) {
      const int64_t before = rows;
      const Key after = std::exchange(last, {});
      source_->read(rows == 0 ? first : next, after.values, [&](const SqlRow& row) {
        if (insert == nullptr)
          insert = kept(text("INSERT INTO ", table.name, " VALUES (", places_for(row.values().size()), ")"));
        target_->write(insert, row.values());
        if (++rows == before + page) last.keep(row.values().first(key_size));
      });
      if (rows < before + page) break;
    }
    return rows;
  }

  // A row's key, beyond the visit to the row.
  struct Key {
    void keep(std::span<const SqlValue> of_row) {
      for (const SqlValue& value : of_row) {
        const auto* words = std::get_if<std::string_view>(&value);
        values.push_back(words != nullptr ? SqlValue(std::string_view(texts.emplace_back(*words))) : value);
      }
    }

    std::deque<std::string> texts;
    std::vector<SqlValue> values;
  };

  std::deque<std::string> statements_;
  std::unique_ptr<Database> source_;
  std::unique_ptr<Database> target_;
};

Result<std::unique_ptr<Database>> open_source(const std::string& place) {
  if (postgres::is_url(place)) return postgres::open(RP_TRY(postgres::address_of(place)), Access::kSnapshot);
  std::error_code absent;
  if (!fs::exists(StateFolder::database_in(place), absent))
    return Error{ErrorKind::kNotFound, text(place, ": it is not a server's state folder")};
  return Database::open(StateFolder::database_in(place), server_schema(), Access::kSnapshot);
}

Status copy_to_folder(std::unique_ptr<Database> source, const StateFolder& folder, const std::string& from,
                      StateCopy& done) {
  // Under another name until it is whole, so that no server starts on a part of it.
  const std::string partial = folder.database() + ".partial";
  Status status = Copier(std::move(source), RP_TRY(Database::open(partial))).copy(done);
  std::error_code failure;
  if (status.ok() && !postgres::is_url(from)) status = folder.copy_tokens_from(from);
  for (const char* suffix : {"-wal", ""}) {
    if (status.ok() && !failure && fs::exists(partial + suffix, failure))
      fs::rename(partial + suffix, folder.database() + suffix, failure);
  }
  if (failure) status = Error{ErrorKind::kIo, text(done.to, ": ", failure.message())};
  for (const char* suffix : {"", "-wal", "-shm"}) fs::remove(partial + suffix, failure);
  return status.ok() ? folder.sync() : status;
}

}  // namespace

Result<StateCopy> copy_state(const std::string& from, const std::string& to) {
  StateCopy done{RP_TRY(name_of_state(from)), RP_TRY(name_of_state(to))};
  std::unique_ptr<Database> source = RP_TRY(open_source(from));
  if (postgres::is_url(to)) {
    RP_TRY(Copier(std::move(source), RP_TRY(postgres::open(RP_TRY(postgres::address_of(to))))).copy(done));
    return done;
  }
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(to, absent)) {
    const fs::path name = entry.path().filename();
    if (name != "lock" && name != "lost+found") return invalid(to, ": it is not empty; copy to a new folder");
  }
  RP_TRY(copy_to_folder(std::move(source), RP_TRY(StateFolder::claim(to)), from, done));
  return done;
}

}  // namespace redpoll

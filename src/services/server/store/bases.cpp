#include "services/server/store/bases.h"

#include <unistd.h>

#include <filesystem>

#include "base/platform/files.h"
#include "device/formats/redpoll/base_file.h"
#include "services/common/secrets.h"

namespace redpoll {
namespace {

constexpr uint64_t kBasePartBytes = 1 << 20;  // as `read_pieces` gives them
constexpr uint64_t kBasePartsAtOnce = 8;      // for which other replicas wait

Error no_such_base(const std::string& sha256) {
  return {ErrorKind::kNotFound, text("the server does not have the base ", sha256)};
}

void put_base_part(const Transaction& transaction, const std::string& sha256, uint64_t part, ByteView bytes) {
  transaction.write(
      "INSERT INTO bases VALUES (?, ?, ?) ON CONFLICT (sha256, part) DO UPDATE SET bytes = excluded.bytes",
      {sha256, static_cast<int64_t>(part), bytes});
}

// Passes the bytes on, and fails at their end if they have another hash.
Status pass_checked(const std::string& sha256, const ByteSource& source, const ByteSink& sink) {
  const std::string found = RP_TRY(sha256_of_source([&](const ByteSink& hash) {
    return source([&](ByteView part) {
      hash(part);
      sink(part);
    });
  }));
  return found == sha256
             ? Status()
             : invalid("the base ", sha256, " is cut or damaged: its bytes have the hash ", found);
}

// Durably. A failure shows when a file is written in it.
void make_folder_of_bases(const std::string& folder) {
  if (platform::make_folder(folder)) platform::sync_folder(folder + "/..");
}

}  // namespace

Result<SharedBytes> Bases::open(const std::string& sha256) {
  Result<SharedBytes> file = map_file(base_path(folder_, sha256), kMaxBaseBytes);
  if (!database_.is_shared())
    return !file.ok() && file.error().kind == ErrorKind::kNotFound ? no_such_base(sha256) : file;
  // An upload that broke off has left its file, and only some of the rows.
  const int64_t stored =
      database_.read_integer("SELECT sum(length(bytes)) FROM bases WHERE sha256 = ?", {sha256});
  if (database_.failure()) return Error{ErrorKind::kIo, database_.failure()->message};
  if (stored == 0) return no_such_base(sha256);
  if (file.ok() && std::ssize(file->view) == stored) return file;
  return put_file(sha256, [&](const ByteSink& sink) { return read_rows(sha256, sink); });
}

bool Bases::drop_copy(const std::string& sha256) const {
  return database_.is_shared() && ::unlink(base_path(folder_, sha256).c_str()) == 0;
}

void Bases::erase(const Transaction& transaction, const std::string& sha256) const {
  if (database_.is_shared()) transaction.write("DELETE FROM bases WHERE sha256 = ?", {sha256});
  ::unlink(base_path(folder_, sha256).c_str());
}

void Bases::drop_unfinished_files() const {
  namespace fs = std::filesystem;
  // Replicas may share the folder, and one of them may be writing.
  const auto before = fs::file_time_type::clock::now() - std::chrono::hours(database_.is_shared() ? 1 : 0);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
    if (entry.path().filename().string().find(".base.partial-") != std::string::npos &&
        entry.last_write_time(ignored) <= before)
      fs::remove(entry.path(), ignored);
  }
}

Result<SharedBytes> Bases::put_file(const std::string& sha256, const ByteSource& source) const {
  make_folder_of_bases(folder_);
  const std::string path = base_path(folder_, sha256);
  RP_TRY(write_file_from(
      path, [&](const ByteSink& sink) { return pass_checked(sha256, source, sink); }, Readers::kOwner));
  return map_file(path, kMaxBaseBytes);
}

Result<SharedBytes> Bases::map_unnamed(const Pieces& pieces) const {
  make_folder_of_bases(folder_);
  const std::string path = text(folder_, "/unnamed.base.partial-", random_hex(8));
  const platform::Descriptor file = platform::open_file(path, platform::Access::kAppendOrCreate);
  bool is_written = file.is_open() && ::unlink(path.c_str()) == 0;
  for (const SharedBytes& piece : pieces)
    is_written = is_written && platform::write_all(file.get(), piece.view);
  SharedBytes mapped = is_written ? map_descriptor(file.get(), total_size(pieces)) : SharedBytes();
  if (mapped.owner == nullptr) return Error{ErrorKind::kIo, text(folder_, ": cannot write a file there")};
  return mapped;
}

uint64_t Bases::put_rows(const Transaction& transaction, const std::string& sha256, const SharedBytes& base,
                         uint64_t from) {
  SharedBytes batch = base;
  batch.view = base.view.subspan(from, std::min(kBasePartsAtOnce * kBasePartBytes, base.view.size() - from));
  for (uint64_t part = from / kBasePartBytes; !batch.view.empty(); ++part) {
    const size_t size = std::min<size_t>(kBasePartBytes, batch.view.size());
    put_base_part(transaction, sha256, part, batch.view.first(size));
    consume(batch, size);
    from += size;
  }
  return from;
}

Status Bases::read_rows(const std::string& sha256, const ByteSink& sink) {
  bool is_there = true;
  for (int64_t part = 0; std::exchange(is_there, false); ++part) {
    database_.read("SELECT bytes FROM bases WHERE sha256 = ? AND part = ?", {sha256, part},
                   [&](const SqlRow& row) {
                     is_there = true;
                     sink(row.bytes(0));
                   });
  }
  return database_.failure() ? Error{ErrorKind::kIo, database_.failure()->message} : Status();
}

Status Bases::copy_to(const Bases& target, const Transaction& transaction, const std::string& sha256) {
  const ByteSource source = [&](const ByteSink& sink) -> Status {
    if (database_.is_shared()) return read_rows(sha256, sink);
    read_pieces({RP_TRY(open(sha256))}, sink);
    return {};
  };
  if (!target.database_.is_shared()) {
    RP_TRY(target.put_file(sha256, source));
    return {};
  }
  uint64_t part = 0;
  Status status = pass_checked(sha256, source,
                               [&](ByteView bytes) { put_base_part(transaction, sha256, part++, bytes); });
  if (!status.ok()) transaction.write("DELETE FROM bases WHERE sha256 = ?", {sha256});
  return status;
}

}  // namespace redpoll

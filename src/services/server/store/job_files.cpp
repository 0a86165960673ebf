#include "services/server/store/job_files.h"

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "base/platform/files.h"
#include "device/formats/redpoll/base_file.h"
#include "services/common/log.h"
#include "services/common/state_folder.h"
#include "services/server/store/blobs.h"
#include "services/server/store/schema.h"
#include "services/server/store/table_copy.h"

namespace redpoll {
namespace {

constexpr const char* kJobDatabase = "/job.db";
constexpr const char* kUnconfirmed = "/unconfirmed";

bool is_stored_large(Database& database, int64_t job, const std::string& bases) {
  int64_t bytes = blob_size(database, {job, BlobKind::kPackage});
  for (const JobRow& row : read_job_rows(database, job, job)) {
    if (!row.definition.ok() || row.definition->base_sha256.empty()) continue;
    std::error_code missing;
    const uintmax_t base = std::filesystem::file_size(base_path(bases, row.definition->base_sha256), missing);
    if (!missing) bytes += static_cast<int64_t>(base);
  }
  return JobFiles::is_large(database.read_integer("SELECT max(size) FROM versions WHERE job = ?", {job}),
                            bytes);
}

}  // namespace

bool JobFiles::is_large(int64_t bytes_of_weights, int64_t bytes_of_package) {
  return bytes_of_weights > (1 << 20) || bytes_of_package > (32 << 20);
}

std::string JobFiles::folder_of(const std::string& job_id) const {
  return text(folder_, "/", as_file_name(job_id));
}

Result<std::unique_ptr<Database>> JobFiles::create(const std::string& job_id) const {
  remove(job_id);
  const std::string own = folder_of(job_id);
  for (const std::string& folder : {folder_, own}) {
    platform::make_folder(folder);  // a failure shows when a file is written in it
    RP_TRY(make_private(folder));
    platform::sync_folder(folder + "/..");
  }
  RP_TRY(write_file(own + kUnconfirmed, {}));
  return open(job_id, Access::kServe);
}

void JobFiles::confirm(const std::string& job_id) const {
  std::error_code tried_again_at_a_start;
  std::filesystem::remove(folder_of(job_id) + kUnconfirmed, tried_again_at_a_start);
}

Result<std::unique_ptr<Database>> JobFiles::open(const std::string& job_id, Access access) const {
  return Database::open(folder_of(job_id) + kJobDatabase, server_schema(), access);
}

void JobFiles::remove(const std::string& job_id) const {
  std::error_code tried_again_at_a_start;
  if (!job_id.empty()) std::filesystem::remove_all(folder_of(job_id), tried_again_at_a_start);
}

Status JobFiles::move_out(Database& main, int64_t job, const std::string& job_id) const {
  const std::unique_ptr<Database> own = RP_TRY(create(job_id));
  copy_rows(main, *own, own->lock(), {job, job});
  RP_TRY(main.commit());
  own->wipe_history();
  RP_TRY(own->commit());
  set_job_apart(main.lock(), job);
  main.wipe_history();
  return main.commit();
}

void JobFiles::put_in_order(Database& main) const {
  bool has_moved = false;
  std::map<int64_t, std::string> apart = read_jobs_apart(main);
  for (const auto& [job, id] : read_job_ids(main)) {
    if (apart.contains(job) || !is_stored_large(main, job, bases_)) continue;
    const Status moved = move_out(main, job, id);
    has_moved = has_moved || moved.ok();
    if (!moved.ok())
      log_event(LogLevel::kWarning, "job_not_moved", {{"job_id", id}, {"error", moved.error().message}});
  }
  static_cast<void>(main.commit());
  apart = read_jobs_apart(main);
  if (!main.commit().ok()) return;
  for (const auto& [job, id] : apart) confirm(id);
  std::error_code ignored;
  for (const std::filesystem::directory_entry& entry :
       std::filesystem::directory_iterator(folder_, ignored)) {
    const std::string id = entry.path().filename().string();
    const bool counts = std::ranges::any_of(apart, [&](const auto& one) { return one.second == id; });
    if (!counts && is_there(folder_of(id) + kUnconfirmed)) remove(id);
  }
  while (has_moved) has_moved = main.reclaim_space();
}

}  // namespace redpoll

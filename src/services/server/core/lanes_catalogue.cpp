// Adding jobs to the catalogue, and deleting them.
#include <algorithm>
#include <limits>
#include <thread>

#include "services/common/log.h"
#include "services/common/secrets.h"
#include "services/server/core/lanes.h"

namespace redpoll {
namespace {

constexpr int64_t kPurgeLock = std::numeric_limits<int64_t>::max();  // no job's key

bool needs_own_file(const JobPackage& package, const Inheritance& inherited) {
  constexpr size_t kManyDevices = 2000;  // which take some tens of milliseconds to write
  const int64_t weights = package.layout.bytes();
  if (inherited.devices.size() > kManyDevices || JobFiles::is_large(weights, 0)) return true;
  return JobFiles::is_large(
      weights, std::ssize(encode_package(package)) + (package.base() ? package.base()->bytes : 0));
}

// Whether there may be more to do.
bool purge_or_reclaim(Database& database) {
  const std::optional<int64_t> job = job_to_purge(database);
  if (!job) return database.reclaim_space();
  purge_some(database, database.lock(), *job);
  database.wipe_history();
  return true;
}

}  // namespace

Status Lanes::store_apart(const JobRecord& record, const JobPackage& package, const Inheritance& inherited) {
  Jobs own(RP_TRY(files_.create(record.id)), setup_.folder);
  own.guarded([&] { own.store_new(own.lock(), record, package, inherited); });
  own.database().wipe_history();
  return own.database().commit();
}

Result<Lanes::Listed> Lanes::add(const JobPackage& package,
                                 const std::function<Result<std::string>()>& token_hash,
                                 const Inheritance& inherited) {
  JobRecord record{.key = revision_.value().last_key + 1,
                   .id = random_hex(16),
                   .name = package.definition.job.name,
                   .created = wall_time()};
  const bool is_apart = !is_shared() && needs_own_file(package, inherited);
  if (is_apart) record.token_hash = RP_TRY(token_hash());
  if (const Status stored = is_apart ? store_apart(record, package, inherited) : Status(); !stored.ok()) {
    files_.remove(record.id);
    return stored.error();
  }
  bool is_current = false;
  RP_TRY(main_->borrow([&](Jobs& jobs, Time now) -> Status {
    const Transaction transaction = jobs.lock();
    is_current = read_catalogue_revision(jobs.database()) == revision_;
    if (!is_current || jobs.is_doomed()) return {};
    // It goes with the last job that names it, which may just have been deleted.
    if (package.base()) RP_TRY(jobs.bases().open(package.definition.base_sha256));
    if (is_apart) {
      write_job_row(transaction, record, package.definition);
      set_job_apart(transaction, record.key);
    } else {
      record.created = now;
      record.token_hash = RP_TRY(token_hash());
      jobs.store_new(transaction, record, package, inherited);
    }
    return {};
  }));
  if (!is_current) return Listed();
  if (is_apart) files_.confirm(record.id);
  log_event(LogLevel::kInfo, "job_added",
            {{"job", record.name}, {"job_id", record.id}, {"version", 0}, {"updates", 0}});
  RP_TRY(refresh());
  if (Listed listed = find(record.id)) return listed;
  return Error{ErrorKind::kNotFound, text("the job ", quote(record.name), " was added, and deleted again")};
}

Status Lanes::visit_while_none_is_added(const std::string& id, const VisitAlone& work) {
  constexpr int kTries = 100;
  for (int tries = 0; tries < kTries; ++tries) {
    RP_TRY(refresh());
    const std::vector<DeletedJob> deleted = RP_TRY(deleted_jobs());
    const Listed listed = find(id);
    if (!listed) return Error{ErrorKind::kNotFound, "the job has been deleted"};
    bool is_current = true;
    RP_TRY(visit(*listed, [&](ServedJob& job, Jobs& jobs, Time now) {
      const Transaction transaction = job.lock();
      if (is_shared()) {
        is_current =
            jobs.database().try_to_lock_also(kNoJob) && read_catalogue_revision(jobs.database()) == revision_;
        if (!is_current) return Status();
        note_reopening(transaction);
      }
      return work(job, jobs, now, deleted);
    }));
    if (is_current) return {};
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return Error{ErrorKind::kIo, "another replica is adding a job; try again"};
}

Status Lanes::erase(const ListedJob& listed, const std::function<Result<DeletedJob>(ServedJob&)>& consent) {
  // The catalogue is then in another database. Only this thread could reopen the job between the two steps.
  const bool is_apart = !is_shared() && listed.lane != main_;
  std::optional<DeletedJob> remains;
  RP_TRY(visit(listed, [&](ServedJob& job, Jobs& jobs, Time /*now*/) -> Status {
    const Transaction transaction = job.lock();
    remains = RP_TRY(consent(job));
    if (!is_apart) jobs.erase(transaction, *remains);
    return {};
  }));
  if (is_apart) {
    RP_TRY(main_->borrow([&](Jobs& jobs, Time /*now*/) {
      jobs.erase(jobs.lock(), *remains);
      return Status();
    }));
  }
  log_event(LogLevel::kInfo, "job_deleted", {{"job", listed.record.name}, {"job_id", listed.record.id}});
  static_cast<void>(refresh());  // the next one does what this may fail to
  return {};
}

// All of it may be done twice, and none of it is needed for the job to be gone.
void Lanes::clean_up_after(const JobRow& job) {
  if (!is_shared()) files_.remove(job.record.id);
  // A follow-up job may have inherited its token. At a start, a token's file may be that of a job that
  // another replica is adding.
  const bool is_token_needed = !observers_ || std::ranges::any_of(jobs(), [&](const Listed& other) {
    return other->record.name == job.record.name || !other->definition.ok() ||
           !other->definition->job.serving.enrolled_from.empty();
  });
  setup_.remove_files(job.record, !is_token_needed);
  const std::string base = job.definition.ok() ? job.definition->base_sha256 : "";
  if (base.empty()) return;
  static_cast<void>(main_->borrow([&](Jobs& jobs, Time /*now*/) {
    const Transaction transaction = jobs.lock();
    // A job whose definition is damaged may name any base.
    const auto may_need_it = [&](const JobRow& row) {
      return !row.definition.ok() || row.definition->base_sha256 == base;
    };
    if (std::ranges::none_of(read_job_rows(jobs.database(), 1, std::numeric_limits<int64_t>::max()),
                             may_need_it) &&
        !jobs.is_doomed())
      jobs.bases().erase(transaction, base);
    return Status();
  }));
}

Result<std::vector<DeletedJob>> Lanes::deleted_jobs() {
  std::vector<DeletedJob> deleted;
  RP_TRY(main_->borrow([&](Jobs& jobs, Time /*now*/) {
    deleted = read_deleted_jobs(jobs.database());
    return Status();
  }));
  return deleted;
}

// If a step fails, the next deletion or start goes on from there.
void Lanes::reclaim_space() {
  const std::unique_ptr<Database> own = is_shared() ? setup_.handles(kPurgeLock) : nullptr;
  for (bool goes_on = true; goes_on && !main_->is_stopping();) {
    if (own) {
      goes_on = purge_or_reclaim(*own);
      goes_on = own->commit().ok() && goes_on;
      continue;
    }
    const Status stored = main_->borrow([&](Jobs& jobs, Time /*now*/) {
      goes_on = purge_or_reclaim(jobs.database());
      if (!goes_on) jobs.database().release_memory();
      return Status();
    });
    goes_on = goes_on && stored.ok();
  }
  return_free_memory();
}

}  // namespace redpoll

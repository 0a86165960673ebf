// Adding jobs to the catalogue, and deleting them.
#include <algorithm>

#include "services/common/log.h"
#include "services/common/secrets.h"
#include "services/server/core/lanes.h"

namespace redpoll {
namespace {

bool needs_own_file(const JobPackage& package) {
  const int64_t weights = package.layout.bytes();
  return JobFiles::is_large(weights, 0) || JobFiles::is_large(weights, std::ssize(encode_package(package)));
}

}  // namespace

Status Lanes::store_apart(const JobRecord& record, const JobPackage& package,
                          const std::function<void(const Transaction&, ServedJob&)>& prepare) {
  Jobs own(RP_TRY(files_.create(record.id)), setup_.folder);
  own.guarded([&] { own.store_new(own.lock(), record, package, prepare); });
  own.database().wipe_history();
  return own.database().commit();
}

Result<Lanes::Listed> Lanes::add(const JobPackage& package,
                                 const std::function<Result<std::string>()>& token_hash,
                                 const std::function<void(const Transaction&, ServedJob&)>& prepare) {
  JobRecord record{.key = revision_.value().last_key + 1,
                   .id = random_hex(16),
                   .name = package.definition.job.name,
                   .created = wall_time()};
  const bool is_apart = !is_shared() && needs_own_file(package);
  if (is_apart) record.token_hash = RP_TRY(token_hash());
  if (const Status stored = is_apart ? store_apart(record, package, prepare) : Status(); !stored.ok()) {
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
      jobs.store_new(transaction, record, package, prepare);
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

Status Lanes::while_none_is_added(const std::function<Status(const std::vector<DeletedJob>&)>& work) {
  RP_TRY(refresh());
  const std::vector<DeletedJob> deleted = RP_TRY(deleted_jobs());
  if (!is_shared()) return work(deleted);
  bool is_current = false;
  RP_TRY(main_->borrow([&](Jobs& jobs, Time /*now*/) {
    const Transaction transaction = jobs.lock();
    is_current = read_catalogue_revision(jobs.database()) == revision_;
    if (!is_current || jobs.is_doomed()) return Status();
    note_reopening(transaction);
    return work(deleted);
  }));
  return is_current ? Status() : while_none_is_added(work);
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
  setup_.remove_files(job.record);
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

void Lanes::reclaim_space() {
  if (is_shared()) {
    setup_.handles(kNoJob)->reclaim_space();
  } else {
    static_cast<void>(main_->borrow([](Jobs& jobs, Time /*now*/) {
      jobs.database().reclaim_space();
      jobs.database().release_memory();
      return Status();
    }));
  }
  return_free_memory();
}

}  // namespace redpoll

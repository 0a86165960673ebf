// Finding a job's lane, and keeping the lanes in step with the catalogue.
#include "services/server/core/lanes.h"

#include <algorithm>
#include <limits>

namespace redpoll {

Lanes::Lanes(std::unique_ptr<Database> main, Setup setup)
    : setup_(std::move(setup)), main_(new_lane(std::move(main), JobLoop::Kind::kMain)) {}

Result<std::unique_ptr<Lanes>> Lanes::open(std::unique_ptr<Database> main, Setup setup) {
  std::unique_ptr<Lanes> lanes(new Lanes(std::move(main), std::move(setup)));
  RP_TRY(lanes->main_->borrow([](Jobs& jobs, Time /*now*/) {
    jobs.check_state_is_here();
    jobs.bases().drop_unfinished_files();
    return Status();
  }));
  if (!lanes->is_shared()) {
    RP_TRY(lanes->main_->borrow([&](Jobs& jobs, Time /*now*/) {
      lanes->files_.put_in_order(jobs.database());
      return Status();
    }));
  }
  RP_TRY(lanes->refresh());
  // A kill may have come between a deletion and its cleaning up.
  for (const DeletedJob& job : RP_TRY(lanes->deleted_jobs())) lanes->clean_up_after(job);
  bool has_rows_left = false;
  RP_TRY(lanes->main_->borrow([&](Jobs& jobs, Time /*now*/) {
    has_rows_left = job_to_purge(jobs.database()).has_value();
    return Status();
  }));
  if (has_rows_left) lanes->reclaim_space();
  return lanes;
}

std::shared_ptr<JobLoop> Lanes::new_lane(std::unique_ptr<Database> database, JobLoop::Kind kind) const {
  return std::make_shared<JobLoop>(
      std::make_unique<Jobs>(std::move(database), setup_.folder, setup_.unmasker), kind);
}

void Lanes::start(std::function<std::vector<JobLoop::Observer>()> observers) {
  observers_ = std::move(observers);
  for (const std::shared_ptr<JobLoop>& lane : all()) {
    if (lane != main_) lane->start(observers_());
  }
  // The main lane starts last, since on a replica it sets the catalogue's thread going.
  std::vector<JobLoop::Observer> of_main = observers_();
  if (is_shared()) of_main.emplace_back([this](JobLoop&, Jobs&, Time) { follow_catalogue(); });
  main_->start(std::move(of_main));
}

// A failure shows as the main lane's storage trouble, or in the requests for the job that did not open.
void Lanes::follow_catalogue() {
  if (will_refresh_.exchange(true)) return;
  post([this] {
    will_refresh_ = false;
    static_cast<void>(refresh());
  });
}

void Lanes::when_up_to_date(std::function<void()> work) {
  if (!is_shared()) return work();
  post([this, work = std::move(work)] {
    // While the database is away, each try could take seconds. The periodic one finds out when it is back.
    if (!main_->storage_trouble()) static_cast<void>(refresh());
    work();
  });
}

bool Lanes::has_storage_trouble() const {
  return std::ranges::any_of(all(), [](const auto& lane) { return lane->storage_trouble().has_value(); });
}

http::Response Lanes::refusal_for(const Error& error) const {
  const bool is_of_storage = error.kind == ErrorKind::kIo && has_storage_trouble();
  return http::refusal_for(is_of_storage ? error.within("the server cannot store anything just now") : error);
}

void Lanes::ran_out_of_memory() const {
  const std::lock_guard lock(mutex_);
  for (const auto& entry : by_key_) entry.second->lane->ran_out_of_memory(kNoJob);
}

void Lanes::stop() {
  thread_.stop();
  const std::vector<std::shared_ptr<JobLoop>> lanes = all();
  for (const std::shared_ptr<JobLoop>& lane : lanes) lane->begin_to_stop();
  for (const std::shared_ptr<JobLoop>& lane : lanes) lane->stop();
}

Lanes::Listed Lanes::find(std::string_view id_or_name) const {
  const std::lock_guard lock(mutex_);
  for (const auto* index : {&by_id_, &latest_by_name_}) {
    if (const auto found = index->find(id_or_name); found != index->end()) return found->second;
  }
  return nullptr;
}

std::vector<Lanes::Listed> Lanes::jobs() const {
  const std::lock_guard lock(mutex_);
  std::vector<Listed> listed;
  listed.reserve(by_key_.size());
  for (const auto& entry : by_key_) listed.push_back(entry.second);
  return listed;
}

std::vector<std::shared_ptr<JobLoop>> Lanes::all() const {
  std::vector<std::shared_ptr<JobLoop>> lanes = {main_};
  for (const Listed& listed : jobs()) {
    if (listed->lane != main_) lanes.push_back(listed->lane);
  }
  return lanes;
}

Status Lanes::visit(const ListedJob& listed, const Visit& work) {
  return listed.lane->borrow([&](Jobs& jobs, Time now) -> Status {
    ServedJob* job = jobs.find(listed.record.id);
    if (job != nullptr) return work(*job, jobs, now);
    return Error{ErrorKind::kNotFound, text("the job ", quote(listed.record.name), " has been deleted")};
  });
}

Status Lanes::refresh() {
  CatalogueRevision revision;
  std::vector<JobRow> added;
  std::set<int64_t> deleted;
  std::map<int64_t, std::string> apart;
  RP_TRY(main_->borrow([&](Jobs& jobs, Time /*now*/) {
    revision = read_catalogue_revision(jobs.database());
    if (revision == revision_) return Status();
    jobs.check_state_is_here();
    added = read_job_rows(jobs.database(), last_listed_ + 1, std::numeric_limits<int64_t>::max());
    deleted = read_deleted_keys(jobs.database());
    apart = read_jobs_apart(jobs.database());
    return Status();
  }));
  if (revision == revision_) return {};
  std::vector<Listed> gone = jobs();
  std::erase_if(gone, [&](const Listed& listed) { return !deleted.contains(listed->record.key); });
  for (const Listed& listed : gone) unlist(*listed);
  for (JobRow& row : added) {
    const bool is_apart = apart.contains(row.record.key);
    RP_TRY(list(std::move(row), is_apart));
  }
  for (const Listed& listed : gone) clean_up_after({listed->record, listed->definition});
  revision_ = revision;
  return {};
}

Result<std::shared_ptr<JobLoop>> Lanes::lane_for(const JobRecord& record, bool is_apart) {
  const auto take_on = [&](Jobs& jobs, Time /*now*/) { return jobs.take_on(record.key); };
  if (!is_shared() && !is_apart) {
    RP_TRY(main_->borrow(take_on));
    return main_;
  }
  Result<std::unique_ptr<Database>> database =
      is_shared() ? setup_.handles(record.key) : files_.open(record.id);
  if (database.ok()) {
    std::shared_ptr<JobLoop> lane = new_lane(std::move(*database), JobLoop::Kind::kOfOneJob);
    RP_TRY(lane->borrow(take_on));
    return lane;
  }
  // Its file may have been made a moment ago, and then only lacks memory or descriptors.
  if (observers_) return database.error();
  // Its first row is enough to show it as damaged, and to cancel and delete it.
  RP_TRY(main_->borrow([&](Jobs& jobs, Time /*now*/) { return jobs.take_on(record.key, database.error()); }));
  return main_;
}

Status Lanes::list(JobRow row, bool is_apart) {
  const std::shared_ptr<JobLoop> lane = RP_TRY(lane_for(row.record, is_apart));
  const auto listed =
      std::make_shared<const ListedJob>(ListedJob{std::move(row.record), std::move(row.definition), lane});
  if (lane != main_ && observers_) lane->start(observers_());
  const std::lock_guard lock(mutex_);
  last_listed_ = listed->record.key;
  by_key_[listed->record.key] = by_id_[listed->record.id] = latest_by_name_[listed->record.name] = listed;
  if (lane != main_) ++own_lanes_;
  return {};
}

void Lanes::unlist(const ListedJob& listed) {
  const JobRecord& record = listed.record;
  {
    const std::lock_guard lock(mutex_);
    by_key_.erase(record.key);
    by_id_.erase(record.id);
    latest_by_name_.erase(record.name);
    for (const auto& [key, other] : by_key_) {
      if (other->record.name == record.name) latest_by_name_[record.name] = other;
    }
  }
  listed.lane->let_go(record.key);
  if (listed.lane == main_) return;
  listed.lane->stop();
  --own_lanes_;
}

Answer on_catalogue(Lanes& lanes, std::function<Result<http::Response>()> work) {
  return Answer::elsewhere([&lanes, work = std::move(work)](http::Respond respond) {
    lanes.post([&lanes, work, respond = surely(std::move(respond))] {
      Result<http::Response> response = work();
      respond(response.ok() ? std::move(*response) : lanes.refusal_for(response.error()));
    });
  });
}

}  // namespace redpoll

#include "server/jobs.h"

#include <algorithm>
#include <set>

#include "server/access/secrets.h"
#include "server/log.h"
#include "server/state_folder.h"
#include "server/store/blobs.h"
#include "server/store/notes.h"

namespace redpoll {
namespace {

// With more between two tends, the clock was set or the machine was asleep.
constexpr Duration kLongestGap = std::chrono::seconds(30);

}  // namespace

Time wall_time() {
  return std::chrono::duration_cast<Time>(std::chrono::system_clock::now().time_since_epoch());
}

Status check_with_unmasker(unmasker::Link& link, const JobPackage& package) {
  const Job& job = package.definition.job;
  if (!job.masking.is_on) return {};
  const Status status = link.probe(job.masking.unmasker, package.aggregation.terms.masking);
  if (status.ok() || status.error().kind == ErrorKind::kIo) return {};
  return invalid(job.place_of("masking.unmasker"), " refuses the job: ", status.error().message);
}

Result<std::unique_ptr<Jobs>> Jobs::open(std::unique_ptr<Database> database, std::string folder,
                                         unmasker::Link::Access access) {
  std::unique_ptr<Jobs> jobs(new Jobs(std::move(database), std::move(folder)));
  jobs->unmasker_ = std::make_shared<unmasker::Link>(std::move(access));
  std::vector<std::pair<JobRecord, std::string>> rows;
  jobs->database_->read("SELECT * FROM jobs ORDER BY job", {}, [&](const SqlRow& row) {
    rows.emplace_back(JobRecord{row.integer(0), std::string(row.words(1)), std::string(row.words(2)),
                                Time(row.integer(3)), std::string(row.words(4))},
                      row.words(5));
  });
  for (const auto& [record, json] : rows) {
    JobDefinition definition = RP_TRY(decode_definition(json).within("the stored job ", quote(record.name)));
    jobs->jobs_.push_back(RP_TRY(ServedJob::open(*jobs->database_, record, std::move(definition), nullptr)));
    const JobState state = jobs->jobs_.back()->state();
    jobs->announced_.emplace_back(state.version, state.phase);
  }
  RP_TRY(jobs->database_->commit());
  return jobs;
}

ServedJob* Jobs::find(std::string_view id_or_name) {
  ServedJob* named = nullptr;
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    if (job->record().id == id_or_name) return job.get();
    if (job->record().name == id_or_name) named = job.get();
  }
  return named;
}

Result<ServedJob*> Jobs::add(JobPackage package, ByteView encoded, std::string token_hash, Time now) {
  const JobDefinition definition = package.definition;
  const int64_t key = jobs_.empty() ? 1 : jobs_.back()->record().key + 1;
  const JobRecord record{key, random_hex(16), definition.job.name, now, std::move(token_hash)};
  jobs_.push_back(RP_TRY(ServedJob::open(*database_, record, definition, assets_of(std::move(package)))));
  database_->write(
      "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?)",
      {key, record.id, record.name, now.count(), record.token_hash, encode_definition(definition)});
  write_blob(*database_, {key, BlobKind::kPackage}, encoded);
  return jobs_.back().get();
}

std::optional<std::string> Jobs::setting(std::string_view name) {
  return read_note(*database_, kNoJob, name);
}

void Jobs::put_setting(std::string_view name, std::string_view content) {
  write_note(*database_, kNoJob, name, content);
}

void Jobs::tend(Time now) {
  const Duration gap = now - std::exchange(last_tend_, now).value_or(now);
  if (std::chrono::abs(gap) > kLongestGap) {
    log_event(LogLevel::kWarning, "clock_jumped", {{"seconds", gap / std::chrono::seconds(1)}});
    was_interrupted_ = true;
  }
  if (trouble_) {
    // Only a write can show that the trouble is over.
    if (has_room_for_a_round()) put_setting("last_probe", text(now.count()));
    return;
  }
  const bool restarts = std::exchange(was_interrupted_, false);
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    const Status status = restarts ? job->restart_clock(now, job->job().federation.deadline) : job->tend(now);
    if (status.ok() || is_doomed()) continue;
    log_event(LogLevel::kError, "job_failed",
              {{"job", job->record().name}, {"error", status.error().message}});
  }
}

// A small write may fit where no update does.
bool Jobs::has_room_for_a_round() {
  constexpr int64_t kForRows = 256 << 10;
  constexpr int64_t kCopies = 3;  // the weights, and a sum of twice their size
  int64_t largest = 0;
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    if (is_over(job->state().phase)) continue;
    const std::optional<WeightsFile> weights = job->store().weights_file(job->state().version, false);
    if (weights) largest = std::max(largest, weights->size);
  }
  return has_room(folder_, kCopies * largest + kForRows);
}

bool Jobs::has_changes() const {
  return database_->has_written() ||
         std::ranges::any_of(jobs_, [](const auto& job) { return job->store().has_changes(); });
}

Status Jobs::commit(bool counts_too) {
  for (const std::unique_ptr<ServedJob>& job : jobs_) job->store().flush(counts_too);
  const bool has_written = database_->has_written();
  Status status = database_->commit();
  if (!status.ok()) {
    if (!trouble_) log_event(LogLevel::kError, "storage_failed", {{"error", status.error().message}});
    trouble_ = status.error();
    was_interrupted_ = true;
    reload();
  } else if (has_written) {
    if (trouble_ && has_room_for_a_round()) {
      trouble_.reset();
      log_event(LogLevel::kInfo, "storage_recovered");
    }
    announce();
  }
  return status;
}

// If this fails too, the new transaction is doomed, and its end brings us here again.
void Jobs::reload() {
  std::set<int64_t> stored;
  database_->read("SELECT job FROM jobs", {}, [&](const SqlRow& row) { stored.insert(row.integer(0)); });
  if (is_doomed()) return;
  std::erase_if(jobs_, [&](const auto& job) { return !stored.contains(job->record().key); });
  for (const std::unique_ptr<ServedJob>& job : jobs_) job->reload();
}

// Only what is stored is logged.
void Jobs::announce() {
  for (size_t i = 0; i < jobs_.size(); ++i) {
    const JobState state = jobs_[i]->state();
    const auto say = [&](std::string_view event) {
      log_event(LogLevel::kInfo, event,
                {{"job", jobs_[i]->record().name},
                 {"job_id", jobs_[i]->record().id},
                 {"version", state.version},
                 {"updates", state.tasks[TaskState::kAccepted]}});
    };
    if (i == announced_.size()) {
      announced_.emplace_back(0, Phase::kRunning);
      say("job_added");
    }
    if (std::exchange(announced_[i].first, state.version) != state.version) say("round_closed");
    if (std::exchange(announced_[i].second, state.phase) != state.phase)
      say(text("job_", name_of(state.phase)));
  }
}

}  // namespace redpoll

#include "device/runner/state/job_records.h"

#include <algorithm>

#include "base/random.h"

namespace redpoll::sdk {
namespace {

// Each of these records is a table whose latest entry is last.
constexpr const char* kJobList = "jobs";                 // its keys are names
constexpr const char* kPrivateJobList = "private-jobs";  // from id to name

Result<Tree::Table> read_job_list(Records& records, const char* list) {
  const std::optional<Record> record = RP_TRY(records.read(list));
  const auto* entries = record ? record->notes.as<Tree::Table>() : nullptr;
  return entries != nullptr ? *entries : Tree::Table();
}

// Makes `job` the latest. Past the limit, it removes the oldest job's records of these kinds.
Status move_to_end(Records& records, const char* list, const std::string& job, const std::string& name,
                   std::initializer_list<const char*> kinds) {
  Tree::Table entries = RP_TRY(read_job_list(records, list));
  if (!entries.empty() && entries.back().first == job) return {};
  std::erase_if(entries, [&](const auto& entry) { return entry.first == job; });
  entries.emplace_back(job, name);
  if (entries.size() > kMaxStoredJobs) {
    const std::string oldest = entries.front().first;
    for (const char* kind : kinds) {
      const std::string key = key_for_job(kind, oldest);
      if (!RP_TRY(records.has(key))) continue;
      RP_TRY(records.remove(key));
      records.tolerate(invalid("a device keeps the state of ", kMaxStoredJobs, " jobs, so the stored ",
                               quote(kind), " of the job ", quote(oldest), " is dropped"));
    }
    entries.erase(entries.begin());
  }
  return records.write(list, entries);
}

// The old record goes last, so a kill leaves this to be done again.
Status move_to_job(Records& records, const char* kind, std::optional<Record>& record,
                   const std::string& job) {
  if (!record) return {};
  RP_TRY(records.write(key_for_job(kind, job), record->notes, record->content));
  return records.remove(kind);
}

}  // namespace

std::string key_for_job(const char* kind, std::string_view job) {
  return text(kind, "-", RandomKey().with(job).at(0));
}

Status note_job(Records& records, const std::string& name) {
  return move_to_end(records, kJobList, name, "", {kOutbox, kLastTask, kProposedPrivate});
}

Status note_private_job(Records& records, const std::string& name, const std::string& id) {
  return move_to_end(records, kPrivateJobList, id, name, {kPrivate});
}

Result<std::string> find_private_job(Records& records, const std::string& wanted,
                                     const std::string& except_id) {
  std::string latest;
  for (const auto& [id, name] : RP_TRY(read_job_list(records, kPrivateJobList))) {
    const auto* string = name.as<std::string>();
    if (id != except_id && (id == wanted || (string != nullptr && *string == wanted))) latest = id;
  }
  return latest;
}

Status migrate_job_records(Records& records, const std::string& enrolled_in) {
  std::optional<Record> record = RP_TRY(records.read(kPrivate));
  if (record) {
    RP_TRY(note_private_job(records, enrolled_in, record->note("job_id")));
    RP_TRY(move_to_job(records, kPrivate, record, record->note("job_id")));
  }
  std::optional<Record> outbox = RP_TRY(records.read(kOutbox));
  const std::string job = outbox ? outbox->note("job") : enrolled_in;
  if (outbox) RP_TRY(note_job(records, job));
  for (const char* kind : {kProposedPrivate, kLastTask}) {
    record = RP_TRY(records.read(kind));
    RP_TRY(move_to_job(records, kind, record, job));
  }
  return move_to_job(records, kOutbox, outbox, job);
}

}  // namespace redpoll::sdk

#include "services/server/core/privacy_spend.h"

#include <algorithm>

#include "device/formats/privacy_stamp.h"
#include "host/privacy/ledger.h"
#include "services/common/log.h"
#include "services/common/secrets.h"
#include "services/common/state_folder.h"
#include "services/server/store/notes.h"

namespace redpoll {
namespace {

constexpr const char* kYes = "yes";

// A job's notes.
constexpr std::string_view kCopyNote = "is_copy";
constexpr std::string_view kBranchesNote = "branches";  // all of them, with its own at its start
constexpr std::string_view kOwnBranchNote = "own_branch";

// As JSON: {"ID": [start, end]}.
std::string encode_branches(const Branches& branches) {
  Tree::Table table;
  for (const auto& [id, branch] : branches) table.emplace_back(id, Tree::List{branch.start, branch.end});
  return to_json(std::move(table));
}

// None if it is absent or damaged.
Branches decode_branches(const std::optional<std::string>& json) {
  const Result<Tree> tree = json ? parse_json(*json, json->size()) : Tree();
  const auto* table = tree.ok() ? tree->as<Tree::Table>() : nullptr;
  if (table == nullptr) return {};
  constexpr int64_t kMostRounds = 1'000'000;  // of any private job
  Branches branches;
  for (const auto& [id, pair] : *table) {
    const auto* list = pair.as<Tree::List>();
    if (list == nullptr || list->size() != 2) return {};
    const auto* start = list->front().as<int64_t>();
    const auto* end = list->back().as<int64_t>();
    if (start == nullptr || end == nullptr || *start < 0 || *end < *start || *end > kMostRounds) return {};
    branches[id] = {*start, *end};
  }
  return branches;
}

// The ledger's entries: a job's branches, and whether its state was moved, perhaps out of the ledger's sight.
std::string branches_entry(std::string_view job_id) { return "job-" + as_file_name(job_id); }
std::string move_entry(std::string_view job_id) { return "moved-" + as_file_name(job_id); }

// What the state and the ledger know together.
Branches known_branches(const ServedJob& job, Branches ledger) {
  const PrivacyPlan& plan = *job.privacy();
  Branches stored = plan.lost;
  stored[plan.branch] = {plan.branch_start, job.state().version};
  for (const auto& [id, branch] : stored) {
    Branch& known = ledger.try_emplace(id, branch).first->second;
    known.end = std::max(known.end, branch.end);
  }
  return ledger;
}

bool is_same_but_for_name(const JobDefinition& earlier, JobDefinition given) {
  given.job.name = earlier.job.name;
  return definition_differences(earlier, given).empty();
}

// Whether `all` has grown.
bool include_mechanism(std::vector<Mechanism>& all, const Mechanism& one) {
  const auto same = std::ranges::find(all, one.source, &Mechanism::source);
  if (same != all.end() && same->times >= one.times) return false;
  (same != all.end() ? *same : all.emplace_back()) = one;
  return true;
}

struct ReleasedSpend {
  int64_t version = -1;
  std::string branch;
  Tree stamp;
  bool fits_a_task = true;
};

// The accountant is too slow to ask for each task.
const ReleasedSpend& cached_spend(ServedJob& job) {
  constexpr size_t kMostInATask = kMaxTreeText / 4;
  auto& cached = job.attachment<ReleasedSpend>();
  const int64_t version = job.state().version;
  if (cached.version != version || cached.branch != job.privacy()->branch) {
    cached = {version, job.privacy()->branch, stamp_after(job.privacy(), version)};
    cached.fits_a_task = to_json(cached.stamp).size() <= kMostInATask;
  }
  return cached;
}

struct LedgerMark {
  int64_t version = -1;  // that it was last brought up to
  bool has_failed = false;
};

}  // namespace

Tree released_spend(ServedJob& job) { return job.privacy() ? cached_spend(job).stamp : Tree(); }

Tree spend_for_devices(ServedJob& job) {
  return job.privacy() && cached_spend(job).fits_a_task ? released_spend(job) : Tree();
}

Status count_earlier_jobs(JobPackage& package, const Jobs& jobs) {
  const Job& job = package.definition.job;
  if (!package.aggregation.privacy) return {};
  std::vector<Mechanism> spent = package.aggregation.privacy->earlier;
  std::string latest;  // the name of the last job that adds to it
  for (const std::unique_ptr<ServedJob>& other : jobs.all()) {
    const std::string& name = other->record().name;
    // A damaged job may have been private.
    if (!other->job().privacy.is_on && !other->damage().to_job()) continue;
    if (name != job.name && !is_same_but_for_name(other->definition(), package.definition)) continue;
    if (!other->privacy())
      return invalid("what the earlier job ", quote(name),
                     " has spent cannot be read, as it is damaged; restore it from a backup, or give this "
                     "job a new name and another seed");
    const JobState state = other->state();
    // One that goes on will spend the rest.
    for (const Mechanism& one :
         other->privacy()->mechanisms_after(is_over(state.phase) ? state.version : other->planned_rounds())) {
      if (include_mechanism(spent, one)) latest = name;
    }
  }
  if (latest.empty()) return {};

  const auto model = std::make_shared<Model>(*package.model);
  stamp_privacy(*model, stamp_of(spent, job.privacy.delta));
  Result<Aggregation> aggregation = plan_aggregation(job, *model, package.layout, stated_devices(job));
  if (!aggregation.ok()) {
    if (!job.privacy.epsilon) return aggregation.error();
    return invalid(job.place_of("privacy.epsilon"), " is ", *job.privacy.epsilon, ", but ",
                   epsilon_of(spent, job.privacy.delta), " is already spent, counting the earlier job ",
                   quote(latest), latest == job.name ? "" : ", which has the same definition",
                   ". Raise it to what the jobs may spend together; or, if this one trains on other "
                   "people's data, give it a new name and another seed");
  }
  package.model = model;
  package.aggregation = std::move(*aggregation);
  return {};
}

void ServedJob::replan_privacy() {
  if (!privacy_) return;
  PrivacyPlan& plan = *privacy_;
  plan.job_id = record_.id;
  Branches lost = decode_branches(store_.note(kBranchesNote));
  if (lost.empty()) return;
  const std::string own = store_.note(kOwnBranchNote).value_or("");
  if (own == plan.branch) return;
  plan.branch = own;
  plan.branch_start = lost[own].start;
  lost.erase(own);
  plan.lost = std::move(lost);
  plan.keep_to_budget();
  plan.rounds = std::max(plan.rounds, state().version);
  if (!assets_) return;
  Aggregation aggregation = assets_->package.aggregation;
  aggregation.privacy = plan;
  coordinator_ = {job().federation, job().evaluation, assets_->package.layout, std::move(aggregation)};
}

void record_releases(ServedJob& job) {
  if (!job.privacy()) return;
  auto& mark = job.attachment<LedgerMark>();
  if (std::exchange(mark.version, job.state().version) == job.state().version) return;
  const Branches ledger = decode_branches(read_ledger(branches_entry(job.record().id)));
  const Branches known = known_branches(job, ledger);
  const Status status =
      known == ledger ? Status() : write_ledger(branches_entry(job.record().id), encode_branches(known));
  if (!std::exchange(mark.has_failed, !status.ok()) && !status.ok())
    log_event(LogLevel::kWarning, "ledger_failed",
              {{"job", job.record().name}, {"error", status.error().message}});
}

Status count_lost_rounds(ServedJob& job, Time now) {
  if (!job.privacy()) return {};
  JobStore& store = job.store();
  const JobState state = job.state();
  const std::string own = job.privacy()->branch;
  const Branches ledger = decode_branches(read_ledger(branches_entry(job.record().id)));
  Branches known = known_branches(job, ledger);
  const bool is_copy = !store.note(kCopyNote).value_or("").empty();
  if (is_copy) store.put_note(kCopyNote, "");
  const bool is_put_back = is_copy || known != known_branches(job, {});
  const bool has_left = read_ledger(move_entry(job.record().id)) == kYes;
  // Only a ledger that saw the job get this far, and not leave, can say where it stopped.
  const bool is_witnessed = !has_left && ledger.contains(own) && ledger.at(own).end >= state.version;
  if (is_put_back && !is_witnessed && !is_over(state.phase))
    known[own].end = std::max(known[own].end, job.planned_rounds());
  // It is the moved state itself. If this fails, a later backup only counts too much.
  if (has_left && !is_put_back) (void)write_ledger(move_entry(job.record().id), "");
  if (known == known_branches(job, {})) return {};

  const std::string fresh = random_hex(8);
  known[fresh] = {state.version, state.version};
  store.put_note(kBranchesNote, encode_branches(known));
  store.put_note(kOwnBranchNote, fresh);
  job.replan_privacy();
  log_event(LogLevel::kWarning, "lost_rounds_counted",
            {{"job", job.record().name},
             {"epsilon", job.privacy()->epsilon_after(state.version)},
             {"rounds_allowed", job.planned_rounds()}});
  if (job.planned_rounds() <= state.version) RP_TRY(job.handle(Control::kFinish, now));
  return {};
}

void mark_as_copy(Database& database) {
  std::vector<int64_t> jobs;
  database.read("SELECT job FROM jobs", {}, [&](const SqlRow& row) { jobs.push_back(row.integer(0)); });
  for (const int64_t job : jobs) write_note(database, job, kCopyNote, kYes);
}

void note_move(Database& database) {
  // Where no ledger can be written, none will vouch for a backup.
  database.read("SELECT id FROM jobs", {}, [](const SqlRow& row) {
    if (read_ledger(branches_entry(row.text(0)))) (void)write_ledger(move_entry(row.text(0)), kYes);
  });
}

}  // namespace redpoll

#include "services/server/core/job_parts/privacy_spend.h"

#include <algorithm>

#include "device/formats/privacy_stamp.h"
#include "host/privacy/ledger.h"
#include "services/common/log.h"
#include "services/common/secrets.h"
#include "services/common/state_folder.h"

namespace redpoll {
namespace {

// A branch is a run of rounds from one copy of the state. The ledger is a record outside the state, so that
// it remembers the rounds that a restored backup does not.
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

// No branches if the text is absent or damaged.
Branches decode_branches(const std::optional<std::string>& json) {
  const Result<Tree> tree = json ? parse_json(*json, json->size()) : Tree();
  const auto* table = tree.ok() ? tree->as<Tree::Table>() : nullptr;
  if (table == nullptr) return {};
  constexpr int64_t kMaxRounds = 1'000'000;  // of any private job
  Branches branches;
  for (const auto& [id, pair] : *table) {
    const auto* list = pair.as<Tree::List>();
    if (list == nullptr || list->size() != 2) return {};
    const auto* start = list->front().as<int64_t>();
    const auto* end = list->back().as<int64_t>();
    if (start == nullptr || end == nullptr || *start < 0 || *end < *start || *end > kMaxRounds) return {};
    branches[id] = {*start, *end};
  }
  return branches;
}

// The ledger's entries: a job's branches, and whether its state was moved, perhaps out of the ledger's sight.
std::string branches_entry(std::string_view job_id) { return "job-" + as_file_name(job_id); }
std::string move_entry(std::string_view job_id) { return "moved-" + as_file_name(job_id); }

// What the state and the ledger know together.
Branches known_branches(const PrivacyPlan& plan, int64_t version, Branches ledger) {
  Branches stored = plan.lost;
  stored[plan.branch] = {plan.branch_start, version};
  for (const auto& [id, branch] : stored) {
    Branch& known = ledger.try_emplace(id, branch).first->second;
    known.end = std::max(known.end, branch.end);
  }
  return ledger;
}

}  // namespace

// The accountant is too slow to ask for each task.
const PrivacySpend::CachedStamp& PrivacySpend::cached_stamp() {
  constexpr size_t kMaxInATask = kMaxTreeText / 4;
  const int64_t version = store_.state().version;
  if (plan_ && (cached_.version != version || cached_.branch != plan_->branch)) {
    cached_ = {.version = version, .branch = plan_->branch, .stamp = stamp_after(plan_, version)};
    cached_.fits_a_task = to_json(cached_.stamp).size() <= kMaxInATask;
  }
  return cached_;
}

bool PrivacySpend::replan() {
  if (!plan_) return false;
  plan_->job_id = record_.id;
  Branches lost = decode_branches(store_.note(kBranchesNote));
  if (lost.empty()) return false;
  const std::string own = store_.note(kOwnBranchNote).value_or("");
  if (own == plan_->branch) return false;
  plan_->branch = own;
  plan_->branch_start = lost[own].start;
  lost.erase(own);
  plan_->lost = std::move(lost);
  plan_->keep_to_budget();
  plan_->rounds = std::max(plan_->rounds, store_.state().version);
  return true;
}

void PrivacySpend::record_releases() {
  if (!plan_) return;
  const int64_t version = store_.state().version;
  if (std::exchange(recorded_version_, version) == version) return;
  const Branches ledger = decode_branches(read_ledger(branches_entry(record_.id)));
  const Branches known = known_branches(*plan_, version, ledger);
  const Status status =
      known == ledger ? Status() : write_ledger(branches_entry(record_.id), encode_branches(known));
  if (!std::exchange(has_ledger_failed_, !status.ok()) && !status.ok())
    log_event(LogLevel::kWarning, "ledger_failed",
              {{"job", record_.name}, {"error", status.error().message}});
}

bool PrivacySpend::store_lost_branches(const Transaction& transaction) {
  if (!plan_) return false;
  const JobState state = store_.state();
  const std::string& own = plan_->branch;
  const Branches ledger = decode_branches(read_ledger(branches_entry(record_.id)));
  const Branches stored = known_branches(*plan_, state.version, {});
  Branches known = known_branches(*plan_, state.version, ledger);
  const bool is_copy = !store_.note(kCopyNote).value_or("").empty();
  if (is_copy) store_.put_note(transaction, kCopyNote, "");
  const bool is_put_back = is_copy || known != stored;
  const bool has_left = read_ledger(move_entry(record_.id)) == kYes;
  // Only a ledger that saw the job get this far, and not leave, can say where it stopped.
  const bool is_witnessed = !has_left && ledger.contains(own) && ledger.at(own).end >= state.version;
  if (is_put_back && !is_witnessed && !is_over(state.phase))
    known[own].end = std::max(known[own].end, plan_->rounds);
  // It is the moved state itself. If this fails, a later backup only counts too much.
  if (has_left && !is_put_back) (void)write_ledger(move_entry(record_.id), "");
  if (known == stored) return false;

  const std::string fresh = random_hex(8);
  known[fresh] = {state.version, state.version};
  store_.put_note(transaction, kBranchesNote, encode_branches(known));
  store_.put_note(transaction, kOwnBranchNote, fresh);
  return true;
}

void mark_as_copy(Database& database, const Transaction& transaction) {
  for (const auto& [key, id] : read_job_ids(database)) write_note(transaction, key, kCopyNote, kYes);
}

void note_move(Database& database) {
  // Where no ledger can be written, none will vouch for a backup.
  for (const auto& [key, id] : read_job_ids(database)) {
    if (read_ledger(branches_entry(id))) (void)write_ledger(move_entry(id), kYes);
  }
}

}  // namespace redpoll

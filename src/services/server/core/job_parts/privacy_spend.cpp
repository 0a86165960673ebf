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
constexpr std::string_view kUnwitnessedNote = "unwitnessed_end";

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
  Branches branches;
  for (const auto& [id, pair] : *table) {
    const auto* list = pair.as<Tree::List>();
    if (list == nullptr || list->size() != 2) return {};
    const auto* start = list->front().as<int64_t>();
    const auto* end = list->back().as<int64_t>();
    if (start == nullptr || end == nullptr || *start < 0 || *end < *start || *end > kMaxPrivateRounds)
      return {};
    branches[id] = {*start, *end};
  }
  return branches;
}

// The ledger's entries: a job's branches, and whether its state was moved, perhaps out of the ledger's sight.
std::string branches_entry(std::string_view job_id) { return "job-" + as_file_name(job_id); }
std::string move_entry(std::string_view job_id) { return "moved-" + as_file_name(job_id); }

// What the state and the ledger know together.
Branches known_branches(const PrivacyPlan& plan, int64_t rounds, Branches ledger) {
  Branches stored = plan.lost;
  stored[plan.branch] = {plan.branch_start, rounds};
  for (const auto& [id, branch] : stored) {
    Branch& known = ledger.try_emplace(id, branch).first->second;
    known.end = std::max(known.end, branch.end);
  }
  return ledger;
}

// The round at which a branch that went on unseen has spent the most. It may have been given more rounds, but
// once a device could have begun a block with each of its participations, those cost nothing further.
int64_t costliest_end(PrivacyPlan plan) {
  const int64_t planned = plan.rounds;
  const int64_t stride = plan.limits.separation + plan.block();
  plan.rounds = std::max(
      planned, std::min(kMaxPrivateRounds, plan.branch_start + (plan.limits.max_rounds + 1) * stride));
  plan.keep_to_budget();
  return plan.epsilon_after(plan.rounds) > plan.epsilon_after(planned) ? plan.rounds : planned;
}

}  // namespace

// The accountant is too slow to ask for each task.
const PrivacySpend::CachedStamp& PrivacySpend::cached_stamp() {
  constexpr size_t kMaxInATask = kMaxTreeText / 4;
  const int64_t rounds = closed_rounds();
  if (plan_ && (cached_.rounds != rounds || cached_.branch != plan_->branch)) {
    cached_ = {.rounds = rounds, .branch = plan_->branch, .stamp = stamp_after(plan_, rounds)};
    cached_.fits_a_task = to_json(cached_.stamp).size() <= kMaxInATask;
  }
  return cached_;
}

Guarantee PrivacySpend::guarantee_for(int64_t last_round) {
  const PrivacyPlan& plan = plan_.value();
  if (guarantee_.rounds != plan.rounds) {
    guarantee_ = {.noise_multiplier = plan.noise_multiplier,
                  .squared_sensitivity =
                      plan.blt.is_on()
                          ? squared_sensitivity(plan.blt, plan.rounds, plan.limits)
                          : static_cast<double>(max_nodes(plan.rounds, plan.tree_height, plan.limits)),
                  .limits = plan.limits,
                  .tree_height = plan.tree_height,
                  .blt = plan.blt,
                  .rounds = plan.rounds};
  }
  guarantee_.round = closed_rounds() + 1;
  // A state that was put back has forgotten updates that it did release.
  const bool may_have_dropped = !registration_.steering().rollbacks.empty() && plan.lost.empty();
  guarantee_.dropped_from = may_have_dropped ? std::max<int64_t>(1, last_round + 1) : 0;
  return guarantee_;
}

bool PrivacySpend::replan() {
  if (!plan_) return false;
  plan_->job_id = record_.id;
  Branches lost = decode_branches(store_.note(kBranchesNote));
  const std::string own = lost.empty() ? plan_->branch : store_.note(kOwnBranchNote).value_or("");
  const int64_t asked = registration_.latest().federation.rounds;
  if (std::exchange(asked_rounds_, asked) == asked && own == plan_->branch) return false;
  if (own != plan_->branch) {
    plan_->branch = own;
    plan_->branch_start = lost[own].start;
    lost.erase(own);
    plan_->lost = std::move(lost);
  }
  plan_->rounds = asked;
  plan_->keep_to_budget();
  plan_->rounds = std::max(plan_->rounds, closed_rounds());
  return true;
}

bool PrivacySpend::may_have_gone_on_elsewhere() const { return store_.note(kUnwitnessedNote) == kYes; }

void PrivacySpend::record_releases() {
  if (!plan_) return;
  const int64_t rounds = closed_rounds();
  if (std::exchange(recorded_rounds_, rounds) == rounds) return;
  const Branches ledger = decode_branches(read_ledger(branches_entry(record_.id)));
  const Branches known = known_branches(*plan_, rounds, ledger);
  const Status status =
      known == ledger ? Status() : write_ledger(branches_entry(record_.id), encode_branches(known));
  if (!std::exchange(has_ledger_failed_, !status.ok()) && !status.ok())
    log_event(LogLevel::kWarning, "ledger_failed",
              {{"job", record_.name}, {"error", status.error().message}});
}

bool PrivacySpend::store_lost_branches(const Transaction& transaction) {
  if (!plan_) return false;
  const int64_t rounds = closed_rounds();
  const std::string& own = plan_->branch;
  const Branches ledger = decode_branches(read_ledger(branches_entry(record_.id)));
  const Branches stored = known_branches(*plan_, rounds, {});
  Branches known = known_branches(*plan_, rounds, ledger);
  const bool is_copy = !store_.note(kCopyNote).value_or("").empty();
  if (is_copy) store_.put_note(transaction, kCopyNote, "");
  const bool is_put_back = is_copy || known != stored;
  const bool has_left = read_ledger(move_entry(record_.id)) == kYes;
  // Only a ledger that saw the job get this far, and not leave, can say where it stopped.
  const bool is_witnessed = !has_left && ledger.contains(own) && ledger.at(own).end >= rounds;
  if (is_put_back && !is_witnessed) {
    if (is_over(store_.state().phase)) {
      store_.put_note(transaction, kUnwitnessedNote, kYes);
    } else {
      known[own].end = std::max(known[own].end, costliest_end(*plan_));
    }
  }
  // It is the moved state itself. If this fails, a later backup only counts too much.
  if (has_left && !is_put_back) (void)write_ledger(move_entry(record_.id), "");
  if (known == stored) return false;

  const std::string fresh = random_hex(8);
  known[fresh] = {rounds, rounds};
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

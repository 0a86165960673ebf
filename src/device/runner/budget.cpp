#include "device/runner/budget.h"

#include <algorithm>
#include <cmath>

#include "device/protocol/json_messages.h"
#include "device/protocol/sha256.h"
#include "device/update/masking.h"
#include "device/update/ring.h"

namespace redpoll::sdk {
namespace {

constexpr double kDefaultDelta = 1e-6;

uint64_t hash_in(const Tree& turn, const char* key) {
  return RandomKey().with(turn.optional_string(key)).at(0) | 1U;
}

TurnRefusal at_limit(const char* message, bool is_final = true) {
  return {kPrivacyLimit, invalid(message), is_final};
}

// Where the unmasker adds the noise, what the device seals counts, and not what the server says.
Result<Guarantee> guarantee_of(const Tree& stated, const UploadTerms& terms, bool is_enforced) {
  Guarantee guarantee = RP_TRY(protocol::decode<Guarantee>(to_json(stated)));
  if (const MaskingTerms& masking = terms.masking; is_enforced) {
    guarantee.noise_multiplier =
        noise_multiplier_of(masking, sensitivity_of(terms, static_cast<size_t>(masking.narrow)));
    guarantee.squared_sensitivity = kLargestFloat;
    guarantee.rounds = kBillion;  // the unmasker goes on for as long as the server asks
    guarantee.limits = masking.limits;
    guarantee.tree_height = masking.tree_height;
    guarantee.blt = masking.blt;
  }
  RP_TRY(check_mechanism(guarantee.blt, guarantee.tree_height, guarantee.limits));
  if (guarantee.noise_multiplier > 0 && guarantee.squared_sensitivity > 0 && guarantee.rounds <= kBillion)
    return guarantee;
  return invalid("its noise or its rounds are out of range");
}

// The same for all the turns under one noise, which a server must not be able to pass off as two.
std::string noise_of(const Assignment& task, const Guarantee& guarantee, const RunnerOptions& options,
                     bool is_enforced) {
  const Guarantee lasting{.noise_multiplier = guarantee.noise_multiplier,
                          .limits = guarantee.limits,
                          .tree_height = guarantee.tree_height,
                          .blt = guarantee.blt};
  const std::string name =
      is_enforced ? text(lower_case(options.unmasker_key), to_hex(binding_of(task.terms.masking, 0)))
                  : text(protocol::encode(lasting), task.job_id);
  return sha256_of({{bytes_of(name)}});
}

void take_back_latest(JobSpend& job) {
  if (std::exchange(job.task, 0) == 0) return;
  --job.used;
  job.round = job.round_before;
  job.cost = job.cost_before;
}

std::optional<TurnRefusal> check_jobs_limits(const JobSpend& job, const Guarantee& guarantee) {
  if (job.used >= guarantee.limits.max_rounds)
    return at_limit("by its own count, the device has taken all the turns of the job's max_participations");
  if (job.used > 0 && guarantee.round - guarantee.limits.separation < job.round)
    return at_limit("by its own count, the device's last turn is within the job's min_separation", false);
  return std::nullopt;
}

}  // namespace

Result<Tree> turn_of(const Assignment& task, const RunnerOptions& options, const Identity& identity,
                     const Host& host) {
  const Tree* stated = task.terms.is_private ? task.config.find("guarantee") : nullptr;
  if (stated == nullptr && options.max_epsilon > 0)
    return unsupported("the app has a max_epsilon, and this job states no differential privacy");
  if (stated == nullptr && task.terms.masking.is_vouched()) return invalid("the task lacks its guarantee");
  if (task.name == "evaluate" || (stated == nullptr && options.max_turns == 0)) return Tree();
  if (!identity.is_stored)
    return unsupported("the app has a max_turns, which needs a device that keeps state");
  // An unmasker that the app has pinned keeps the device to the limits, whatever the server does.
  const bool is_enforced = task.terms.masking.is_vouched() && !options.unmasker_key.empty();
  Guarantee guarantee;
  if (stated != nullptr)
    guarantee = RP_TRY(guarantee_of(*stated, task.terms, is_enforced).within("the job's guarantee"));
  std::array<std::byte, 8> name{};
  RP_TRY(host.entropy(name));
  Tree turn;
  turn["noise"] = noise_of(task, guarantee, options, is_enforced);
  turn["job"] = task.job_id;
  turn["task"] = task.id;
  turn["update"] = to_hex(name);
  turn["trusts"] = is_enforced ? "unmasker" : "server";
  turn["guarantee"] = stated != nullptr ? protocol::encode(guarantee) : "";
  return turn;
}

double Budget::epsilon_of(const Spend& spend) const {
  return gaussian_epsilon(std::sqrt(spend.cost()), options_.delta > 0 ? options_.delta : kDefaultDelta);
}

void Budget::report(const Spend& spend) {
  outcome_.epsilon = epsilon_of(spend);
  outcome_.turns = spend.head.sent;
}

Result<Spend> Budget::read() {
  Spend spend = RP_TRY(read_spend(records_, is_damaged_));
  report(spend);
  return spend;
}

Status Budget::write(Spend& spend) {
  RP_TRY(write_spend(records_, spend));
  report(spend);
  return {};
}

void Budget::restore() {
  if (!read().ok()) outcome_.epsilon = INFINITY;
  if (!is_damaged_) return;
  const std::shared_ptr<void> lock = records_.lock();
  Result<Spend> spend = read();
  if (!spend.ok()) return;
  records_.tolerate(invalid("the stored 'spend' is damaged, and ",
                            std::isinf(spend->head.cost) ? "counts as infinite" : "is mended from its copy"));
  records_.tolerate(write(*spend));
}

std::optional<TurnRefusal> Budget::check_apps_limits(const Spend& spend) const {
  if (std::isinf(spend.head.cost) && (options_.max_epsilon > 0 || options_.max_turns > 0))
    return at_limit("the device's count of what it has spent is damaged, so it cannot keep the app's limits");
  int64_t sent = 0;
  for (const JobSpend& job : spend.jobs) sent += job.job == spend.jobs.back().job ? job.sent : 0;
  if (options_.max_turns > 0 && sent > options_.max_turns)
    return at_limit("the device has sent this job as many updates as the app's max_turns allows");
  // The server's arithmetic may differ in its last bits.
  if (options_.max_epsilon > 0 && !(epsilon_of(spend) <= options_.max_epsilon * (1 + 1e-9)))
    return at_limit("another update would take the device past the app's max_epsilon");
  return std::nullopt;
}

std::optional<TurnRefusal> Budget::add_turn(Spend& spend, const Tree& turn) const {
  JobSpend& job = spend.turn_to(turn.optional_string("noise"));
  if (job.update == hash_in(turn, "update")) return std::nullopt;
  const Result<Guarantee> guarantee = protocol::decode<Guarantee>(turn.optional_string("guarantee"));
  if (guarantee.ok()) {
    // A task that is offered again has no update in any sum.
    if (job.task == hash_in(turn, "task") ||
        (guarantee->dropped_from > 0 && job.round >= guarantee->dropped_from))
      take_back_latest(job);
    if (std::optional<TurnRefusal> refusal = check_jobs_limits(job, *guarantee)) return refusal;
    const bool trusts_server = turn.optional_string("trusts") == "server";
    const double cost = std::max(job.cost, cost_of(*guarantee, 1 + (trusts_server ? job.used : job.sent)));
    job.cost_before = trusts_server ? job.cost : cost;
    job.cost = cost;
    job.most = cost_of(*guarantee, guarantee->limits.max_rounds);
    job.round_before = std::exchange(job.round, guarantee->round);
  }
  job.job = hash_in(turn, "job");
  job.task = hash_in(turn, "task");
  job.update = hash_in(turn, "update");
  ++job.used;
  ++job.sent;
  ++spend.head.sent;
  return check_apps_limits(spend);
}

std::optional<TurnRefusal> Budget::take(const Tree& turn, bool counts) {
  if (turn.as<Tree::Table>() == nullptr) return std::nullopt;
  // Runners of other jobs may share the count.
  const std::shared_ptr<void> lock = records_.lock();
  Result<Spend> spend = read();
  if (std::optional<TurnRefusal> refusal = spend.ok() ? add_turn(*spend, turn) : std::nullopt) return refusal;
  const Status stored = !spend.ok() ? Status(spend.error()) : counts ? write(*spend) : Status();
  if (stored.ok()) return std::nullopt;
  records_.tolerate(stored);  // it may name a path, which is not for the server
  return TurnRefusal{"disk", {ErrorKind::kIo, "the device cannot store its count of turns"}};
}

void Budget::take_back(const Tree& turn) {
  if (turn.as<Tree::Table>() == nullptr) return;
  const std::shared_ptr<void> lock = records_.lock();
  Result<Spend> spend = read();
  if (!spend.ok()) return;
  JobSpend& job = spend->turn_to(turn.optional_string("noise"));
  if (job.update != hash_in(turn, "update")) return;
  take_back_latest(job);
  records_.tolerate(write(*spend));
}

}  // namespace redpoll::sdk

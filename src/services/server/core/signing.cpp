#include "services/server/core/signing.h"

#include <algorithm>
#include <ctime>

#include "base/files.h"
#include "device/protocol/json_messages.h"
#include "host/charset/text_encoding.h"
#include "host/job/device_config.h"
#include "host/setup/job_setup.h"

namespace redpoll {
namespace {

using protocol::Subject;

constexpr int64_t kLastExpiry = 253'402'300'799;  // the end of the year 9999

Result<Signature> read_signature(Subject subject, std::string_view line) {
  Tree statement = RP_TRY(protocol::open_signature(subject, line));
  const auto* found = statement.find_as<int64_t>("expires");
  if (found == nullptr || *found < 0 || *found > kLastExpiry)
    return invalid("its statement does not say when it expires");
  const int64_t expires = *found;
  std::erase_if(std::get<Tree::Table>(statement.value),
                [](const Tree::Entry& entry) { return entry.first == "expires"; });
  return Signature{std::string(line), to_hex(protocol::key_of_signature(line).value()), expires,
                   std::move(statement)};
}

bool is_of(const Signature& signature, const Tree& statement) {
  return !protocol::first_difference(signature.statement, statement);
}

bool has_expired(const Signature& signature, Time now) {
  return signature.expires <= std::chrono::duration_cast<std::chrono::seconds>(now).count();
}

// What a device would name, and for the program what that holds.
std::string what_differs(const Tree& signed_statement, const Tree& statement) {
  constexpr std::string_view kTerms = "terms.";
  const std::string where = protocol::first_difference(signed_statement, statement).value_or("");
  if (where == "job") return "the job's name";
  if (where == "program") return "the program (the model with its name, loss, preprocessing and base)";
  if (where == "terms.config.guarantee") return "the noise, or the limits on taking part, of [privacy]";
  if (where == "tasks") return "whether devices score (evaluation.devices)";
  return quote(where.starts_with(kTerms) ? where.substr(kTerms.size()) : where);
}

std::string note_of_version(int64_t version) { return text("signatures-", version); }

Result<std::vector<Signature>> stored_signatures(const ServedJob& job) {
  return read_signatures(Subject::kJob, job.registration().definition().signatures);
}

Status check_none_is_voided(std::span<const Signature> all, const Tree& before, const Tree& after, Time now) {
  for (const Signature& held : all) {
    const auto stands_in = [&](const Signature& other) {
      return other.key == held.key && is_of(other, after) && !has_expired(other, now);
    };
    if (!is_of(held, before) || has_expired(held, now) || std::ranges::any_of(all, stands_in)) continue;
    return invalid("this would void the signature by the key ", held.key, ", which covers ",
                   what_differs(before, after),
                   ". Sign the job with the same change (`redpoll sign JOB --set KEY=VALUE`), and give that "
                   "file to this command as --signature");
  }
  return {};
}

}  // namespace

protocol::TaskOffer standing_offer(const JobPackage& package, const Job& job, const LocalTraining& local,
                                   const UploadTerms& terms) {
  protocol::TaskOffer offer{.seed = static_cast<uint64_t>(job.seed),
                            .local = local,
                            .config = device_config(job, local, package.model->data)};
  if (!terms.is_plain()) offer.config["upload"] = parse_json(protocol::encode(terms)).value();
  if (const std::optional<PrivacyPlan>& plan = package.aggregation.privacy) {
    const Guarantee lasting{.noise_multiplier = plan->noise_multiplier,
                            .limits = plan->limits,
                            .tree_height = plan->tree_height,
                            .blt = plan->blt};
    offer.config["guarantee"] = parse_json(protocol::encode(lasting)).value();
  }
  if (const std::optional<BaseId> id = package.base()) offer.base = protocol::BaseDownload{*id};
  return offer;
}

Result<Tree> job_statement(const JobAssets& assets, const Job& job) {
  const JobPackage& package = assets.package;
  const LocalTraining local = RP_TRY(local_training(job, *package.model));
  const protocol::TaskReply offer = standing_offer(package, job, local, package.aggregation.terms);
  const Tree reply = RP_TRY(parse_json(protocol::encode(offer), protocol::kMaxOfferBytes));
  Tree::List tasks{"train"};
  // A task of scoring sends its result in the clear, so a private job has none.
  if (job.evaluation.devices > 0 && !job.privacy.is_on) tasks.emplace_back("evaluate");
  return Tree(Tree::Table{{"job", job.name},
                          {"program", assets.program(false).sha256},
                          {"tasks", std::move(tasks)},
                          {"terms", protocol::terms_of_offer(Subject::kJob, *reply.find("task"))}});
}

Tree model_statement(std::string_view job, std::string_view program, std::string_view weights,
                     const Tree& offer) {
  return Tree::Table{{"job", job},
                     {"program", program},
                     {"weights", weights},
                     {"terms", protocol::terms_of_offer(Subject::kModel, offer)}};
}

Result<std::vector<Signature>> read_signatures(Subject subject, std::string_view lines) {
  if (lines.size() > protocol::kMaxSignatureBytes)
    return invalid("signatures are limited to ", protocol::kMaxSignatureBytes, " bytes");
  constexpr std::string_view kBlanks = " \t\r";
  std::vector<Signature> signatures;
  for (int64_t number = 1; !lines.empty(); ++number) {
    std::string_view line = protocol::take_line(lines);
    line = line.substr(0, line.find_last_not_of(kBlanks) + 1);
    if (line.empty()) continue;
    if (signatures.size() == protocol::kMaxSignatures)
      return invalid("there are more than ", protocol::kMaxSignatures, " signatures");
    line.remove_prefix(line.find_first_not_of(kBlanks));
    signatures.push_back(RP_TRY(read_signature(subject, line).within("line ", number)));
  }
  return signatures;
}

Result<std::string> read_signature_file(const std::string& path) {
  const Bytes file = RP_TRY(read_file(path, kMaxTreeText));
  const std::string content = RP_TRY(decode_text(std::string(as_text(file))).within(path));
  std::string lines;
  for (const Signature& signature : RP_TRY(read_signatures(Subject::kJob, content).within(path)))
    lines += signature.line + "\n";
  if (lines.empty()) return invalid(path, ": it is empty; `redpoll sign` writes a signature");
  return lines;
}

Status check_match(std::span<const Signature> signatures, const Tree& statement) {
  for (const Signature& signature : signatures) {
    if (is_of(signature, statement)) continue;
    return invalid("what the key ", signature.key, " has signed differs in ",
                   what_differs(signature.statement, statement));
  }
  return {};
}

Status check_not_expired(std::span<const Signature> signatures, Time now) {
  for (const Signature& signature : signatures) {
    if (has_expired(signature, now))
      return invalid("the signature by the key ", signature.key, " expired on ",
                     expiry_text(signature.expires));
  }
  return {};
}

std::string lines_for(std::vector<Signature> signatures, const Tree& statement) {
  std::ranges::stable_sort(signatures, std::greater(), &Signature::expires);
  std::vector<std::string_view> keys;
  std::string lines;
  for (const Signature& signature : signatures) {
    if (keys.size() == kMaxSigningKeys) break;
    if (!is_of(signature, statement) || std::ranges::count(keys, signature.key) > 0) continue;
    keys.emplace_back(signature.key);
    lines += signature.line + "\n";
  }
  return lines;
}

Status check_new_signatures(const JobPackage& package, Time now) {
  const JobDefinition& definition = package.definition;
  if (definition.signatures.empty()) return {};
  const std::vector<Signature> given = RP_TRY(read_signatures(Subject::kJob, definition.signatures));
  RP_TRY(check_match(given, RP_TRY(job_statement(JobAssets(package), definition.job))));
  return check_not_expired(given, now);
}

// A supervisor gives the same file at each start, when it may have expired, or the job have been changed.
Status renew_signatures(const Transaction& transaction, ServedJob& job, const JobDefinition& given) {
  const std::string& held = job.registration().definition().signatures;
  std::vector<Signature> all = RP_TRY(read_signatures(Subject::kJob, given.signatures));
  std::erase_if(all, [&](const Signature& one) { return held.find(one.line) != std::string::npos; });
  if (all.empty()) return {};
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  const Tree present = RP_TRY(job_statement(*assets, job.registration().latest()));
  if (const Status matches = check_match(all, present); !matches.ok()) {
    if (check_match(all, RP_TRY(job_statement(*assets, given.job))).ok()) return {};
    return matches.error().within(given.job.location_of("devices.signature"));
  }
  std::ranges::move(RP_TRY(stored_signatures(job)), std::back_inserter(all));
  job.registration().set_signatures(transaction, lines_for(std::move(all), present));
  return {};
}

Result<std::string> signatures_after_change(ServedJob& job, const Job& wanted, std::string_view given,
                                            Time now) {
  const std::string& held = job.registration().definition().signatures;
  if (held.empty() && given.empty()) return held;
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  const Tree before = RP_TRY(job_statement(*assets, job.registration().latest()));
  const Tree after = RP_TRY(job_statement(*assets, wanted));
  const bool changes = protocol::first_difference(before, after).has_value();
  if (!changes && given.empty()) return held;
  std::vector<Signature> all = RP_TRY(read_signatures(Subject::kJob, given).within("the signatures"));
  RP_TRY(check_match(all, after));
  RP_TRY(check_not_expired(all, now));
  std::ranges::move(RP_TRY(stored_signatures(job)), std::back_inserter(all));
  RP_TRY(check_none_is_voided(all, before, after, now));
  // Tasks that are open keep the terms that they were given out with.
  std::string lines = lines_for(all, after) + (changes ? lines_for(all, before) : "");
  RP_TRY(read_signatures(Subject::kJob, lines));
  return lines;
}

std::string signatures_of_version(const JobStore& store, int64_t version) {
  return store.note(note_of_version(version)).value_or("");
}

bool lacks_signature(ServedJob& job, int64_t version, Time now) {
  if (job.registration().definition().signatures.empty()) return false;
  const Result<std::vector<Signature>> held =
      read_signatures(Subject::kModel, signatures_of_version(job.store(), version));
  // The first expires last.
  return !held.ok() || held->empty() || has_expired(held->front(), now);
}

void put_signatures_of_version(const Transaction& transaction, JobStore& store, int64_t version,
                               const std::string& lines) {
  store.put_note(transaction, note_of_version(version), lines);
}

// A key's first line is that of the present terms.
Tree::List view_of_signatures(Subject subject, std::string_view lines) {
  const Result<std::vector<Signature>> signatures = read_signatures(subject, lines);
  Tree::List view;
  if (!signatures.ok()) return view;
  for (const Signature& signature : *signatures) {
    if (&*std::ranges::find(*signatures, signature.key, &Signature::key) == &signature)
      view.emplace_back(Tree::Table{{"key", signature.key}, {"expires_ms", 1000 * signature.expires}});
  }
  return view;
}

std::string expiry_text(int64_t seconds) {
  const std::time_t moment = std::clamp<int64_t>(seconds, 0, kLastExpiry);
  std::tm parts{};
  gmtime_r(&moment, &parts);
  std::array<char, 32> written{};
  return {written.data(), std::strftime(written.data(), written.size(), "%Y-%m-%d %H:%M UTC", &parts)};
}

}  // namespace redpoll

#include "device/protocol/signatures.h"

#include <sodium.h>

#include <algorithm>

#include "device/protocol/sha256.h"

namespace redpoll::protocol {
namespace {

constexpr size_t kKeyDigits = 2 * size_t{crypto_sign_PUBLICKEYBYTES};
constexpr size_t kSignatureDigits = 2 * size_t{crypto_sign_BYTES};
constexpr size_t kStatementStart = kKeyDigits + 1 + kSignatureDigits + 1;

// What a signature leaves free: names, each between two spaces. docs/signing.md gives the reasons.
// The program's bytes, a model's weights and a task's name are checked apart from the terms.
constexpr const char* kFreeInModel = " program weights signatures ";
constexpr const char* kFreeInTask = " program weights signatures name id job_id version time_left_ms sparse ";
// As `local` spells them, and as the trainer's arguments do.
constexpr const char* kFreeInTraining =
    " epochs epoch steps batch_size smallest_batch shuffle drop_last proximal_mu precision optimizer"
    " optimizer_name learning_rate lr weight_decay momentum dampening nesterov beta1 beta2 epsilon amsgrad"
    " max_gradient_norm ";

Tree* member_of(Tree* table, std::string_view key) {
  return table != nullptr ? const_cast<Tree*>(table->find(key)) : nullptr;
}

template <class Items>
Items* items_in(Tree* tree) {
  return tree != nullptr ? std::get_if<Items>(&tree->value) : nullptr;
}

void leave_out(Tree* table, std::string_view names) {
  if (auto* entries = items_in<Tree::Table>(table)) {
    std::erase_if(*entries, [names](const Tree::Entry& entry) {
      return names.find(text(" ", entry.first, " ")) != std::string_view::npos;
    });
  }
}

// These may be long. The terms of upload are short, and stay for the owner to read.
void hash_members(Tree* table) {
  auto* entries = items_in<Tree::Table>(table);
  if (entries == nullptr) return;
  for (auto& [name, value] : *entries) {
    if (name != "upload") value = sha256_of({{bytes_of(to_json(value))}});
  }
}

bool is_positive(const Tree* number) { return number != nullptr && number->number().value_or(0) > 0; }

void leave_out_what_varies(Tree* config) {
  leave_out(config, " privacy ");
  leave_out(member_of(config, "guarantee"), " round rounds squared_sensitivity dropped_from ");
  Tree* upload = member_of(config, "upload");
  leave_out(member_of(upload, "masking"), " job_id ");
  // Whatever the norm has adapted to, an update is then scaled to the first.
  if (is_positive(member_of(upload, "first_clip_norm")) && is_positive(member_of(upload, "clip_norm")))
    leave_out(upload, " clip_norm ");
  auto* components = items_in<Tree::List>(member_of(config, "components"));
  if (components == nullptr) return;
  for (Tree& component : *components) {
    if (component.optional_string("type") == "Trainer.DLTrainer")
      leave_out(member_of(&component, "args"), kFreeInTraining);
  }
}

bool names_task(const Tree& statement, std::string_view name) {
  const auto* tasks = statement.find_as<Tree::List>("tasks");
  return tasks != nullptr && std::ranges::any_of(*tasks, [name](const Tree& task) {
           return task.as<std::string>() != nullptr && *task.as<std::string>() == name;
         });
}

// How an offer differs from a statement; empty if it does not.
std::string alteration(Subject subject, const Tree& statement, const Tree& offer, std::string_view job) {
  if (statement.optional_string("job") != job)
    return text("the owner has signed for the job ", quote(statement.optional_string("job")));
  if (subject == Subject::kJob && !names_task(statement, offer.optional_string("name")))
    return text("the owner has signed no task ", quote(offer.optional_string("name")));
  const Tree* terms = statement.find("terms");
  const std::optional<std::string> where =
      terms != nullptr ? first_difference(*terms, terms_of_offer(subject, offer)) : "terms";
  return where ? text("its ", quote(*where), " is not what the owner has signed") : "";
}

}  // namespace

Result<std::vector<Key>> read_owner_keys(std::string_view keys) {
  std::vector<Key> read;
  while (!keys.empty()) {
    const std::string_view digits = keys.substr(0, keys.find_first_of(", \t\r\n"));
    if (!digits.empty()) read.push_back(RP_TRY(key_from_hex(digits)));
    keys.remove_prefix(std::min(keys.size(), digits.size() + 1));
  }
  if (read.empty()) return invalid("there is no key");
  return read;
}

std::string message_to_sign(Subject subject, std::string_view statement) {
  return text("redpoll ", subject == Subject::kJob ? "job" : "model", " signature 1\n", statement);
}

std::string_view take_line(std::string_view& lines) {
  const std::string_view line = lines.substr(0, lines.find('\n'));
  lines.remove_prefix(std::min(lines.size(), line.size() + 1));
  return line;
}

Result<Key> key_of_signature(std::string_view line) {
  if (line.size() <= kStatementStart || line[kKeyDigits] != ' ' || line[kStatementStart - 1] != ' ')
    return invalid("it is not a signature");
  return key_from_hex(line.substr(0, kKeyDigits));
}

Result<Tree> open_signature(Subject subject, std::string_view line) {
  const Key key = RP_TRY(key_of_signature(line));
  const std::string_view statement = line.substr(kStatementStart);
  const std::string message = message_to_sign(subject, statement);
  std::array<unsigned char, crypto_sign_BYTES> signature{};
  if (sodium_hex2bin(signature.data(), signature.size(), &line[kKeyDigits + 1], kSignatureDigits, nullptr,
                     nullptr, nullptr) != 0 ||
      crypto_sign_verify_detached(signature.data(), reinterpret_cast<const unsigned char*>(message.data()),
                                  message.size(), key.data()) != 0)
    return invalid("the signature was not made by the key that it names, or was changed since");
  return parse_json(statement, kMaxSignatureBytes);
}

Tree terms_of_offer(Subject subject, Tree offer) {
  leave_out(&offer, subject == Subject::kJob ? kFreeInTask : kFreeInModel);
  leave_out(member_of(&offer, "base"), " path url ");
  leave_out(member_of(&offer, "local"), kFreeInTraining);
  leave_out_what_varies(member_of(&offer, "config"));
  hash_members(member_of(&offer, "local"));
  hash_members(member_of(&offer, "config"));
  return offer;
}

std::optional<std::string> first_difference(const Tree& one, const Tree& other) {
  if (one.as<Tree::Table>() == nullptr || other.as<Tree::Table>() == nullptr)
    return to_json(one) == to_json(other) ? std::nullopt : std::optional<std::string>("");
  for (const auto& [name, value] : *one.as<Tree::Table>()) {
    const Tree* counterpart = other.find(name);
    if (counterpart == nullptr) return name;
    if (const std::optional<std::string> inner = first_difference(value, *counterpart))
      return text(name, inner->empty() ? "" : ".", *inner);
  }
  for (const Tree::Entry& entry : *other.as<Tree::Table>()) {
    if (one.find(entry.first) == nullptr) return entry.first;
  }
  return std::nullopt;
}

Clearance check_offer(Subject subject, const Tree& offer, std::string_view job, std::span<const Key> keys,
                      int64_t now_seconds) {
  std::string_view lines = offer.optional_string("signatures").substr(0, kMaxSignatureBytes);
  if (lines.empty()) return {kUnsigned, "the app takes only what its owner has signed, and this is unsigned"};
  Clearance refusal{kForeignSignature, "it is signed, but by none of the app's owner_keys"};
  bool has_expired = false;
  for (size_t count = 0; count < kMaxSignatures && !lines.empty(); ++count) {
    const std::string_view line = take_line(lines);
    const Result<Key> key = key_of_signature(line);
    if (!key.ok() || std::ranges::find(keys, *key) == keys.end()) continue;
    const Result<Tree> statement = open_signature(subject, line);
    std::string fault =
        statement.ok() ? alteration(subject, *statement, offer, job) : statement.error().message;
    if (!fault.empty()) {
      if (!has_expired) refusal = {kAltered, std::move(fault)};
      continue;
    }
    const auto* expires = statement->find_as<int64_t>("expires");
    if (expires != nullptr && *expires > now_seconds) {
      return {.program = std::string(statement->optional_string("program")),
              .weights = std::string(statement->optional_string("weights"))};
    }
    has_expired = true;
    refusal = {kExpiredSignature, "its signature has expired, by this device's clock"};
  }
  return refusal;
}

}  // namespace redpoll::protocol

#include "services/unmasker/messages.h"

#include <sodium.h>

#include <algorithm>

#include "base/tree.h"
#include "device/protocol/json_messages.h"
#include "device/update/accumulator.h"
#include "host/privacy/noise.h"

namespace redpoll::unmasker {
namespace {

Status check_terms(const MaskingTerms& terms) {
  constexpr int64_t kMaxNumbers = 500'000'000;  // of the largest model that a server takes
  const auto check = [](const char* name, int64_t number, int64_t min, int64_t max) -> Status {
    if (number >= min && number <= max) return {};
    return invalid("the terms are out of range: ", name, " must be from ", min, " to ", max);
  };
  RP_TRY(check("narrow", terms.narrow, 0, kMaxNumbers));
  RP_TRY(check("wide", terms.wide, 0, kMaxNumbers - terms.narrow));
  RP_TRY(check("deviation", terms.deviation, 0, kMaxDeviation));
  RP_TRY(check("tree_height", terms.tree_height, 0, kMaxTreeHeight));
  RP_TRY(check("threshold", terms.threshold, 0, kMaxUpdates));
  RP_TRY(check("ring_bits", terms.ring_bits, 1, 64));
  if (!terms.is_vouched()) return {};
  RP_TRY(check("deviation", terms.deviation, 1, kMaxDeviation));
  return check_mechanism(terms.blt, terms.tree_height, terms.limits);
}

// What is not hexadecimal gives no bytes, and so a seed that does not open.
Bytes from_hex(const std::string& hex) {
  Bytes bytes(hex.size() / 2);
  if (bytes.empty()) return bytes;  // libsodium takes no null pointer
  const int outcome = sodium_hex2bin(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(), hex.data(),
                                     hex.size(), nullptr, nullptr, nullptr);
  return outcome == 0 ? bytes : Bytes();
}

}  // namespace

SealedSeed stored_seed(int64_t task, ByteView stored) {
  const ByteView box = stored.first(std::min(stored.size(), kSealedSeedBytes));
  return {task, Bytes(box.begin(), box.end()), std::string(as_text(stored.subspan(box.size())))};
}

std::string encode(const SeedRequest& request) {
  Tree::List seeds;
  for (const SealedSeed& seed : request.seeds) {
    Tree::Table fields{{"task", seed.task}, {"sealed", to_hex(seed.box)}};
    if (!seed.pseudonym.empty()) fields.emplace_back("pseudonym", seed.pseudonym);
    seeds.emplace_back(std::move(fields));
  }
  return text(R"({"terms":)", protocol::encode(request.terms), R"(,"seeds":)", to_json(std::move(seeds)),
              "}");
}

Result<SeedRequest> decode_request(std::string_view json) {
  const Tree tree = RP_TRY(parse_json(json, kMaxRequestBytes));
  const auto* seeds = tree.find_as<Tree::List>("seeds");
  if (tree.find("terms") == nullptr) return invalid("the body needs 'terms'");
  if (seeds == nullptr) return invalid("the body needs a list of 'seeds'");
  if (std::ssize(*seeds) > kMaxUpdates)
    return invalid("there are ", seeds->size(), " seeds; the limit is ", kMaxUpdates);
  SeedRequest request;
  request.terms = RP_TRY(protocol::decode<MaskingTerms>(to_json(*tree.find("terms"))).within("terms"));
  RP_TRY(check_terms(request.terms));
  for (const Tree& seed : *seeds) {
    const auto* task = seed.find_as<int64_t>("task");
    const auto* sealed = seed.find_as<std::string>("sealed");
    if (task == nullptr) return invalid("each seed needs a whole number 'task'");
    if (sealed == nullptr) return invalid("each seed needs a text 'sealed'");
    const std::string pseudonym(request.terms.is_vouched() ? seed.optional_string("pseudonym") : "");
    if (request.terms.is_vouched() && (pseudonym.size() != kPseudonymDigits ||
                                       pseudonym.find_first_not_of("0123456789abcdef") != std::string::npos))
      return invalid("each seed needs a 'pseudonym' of ", kPseudonymDigits, " hexadecimal digits");
    request.seeds.push_back({.task = *task, .box = from_hex(*sealed), .pseudonym = pseudonym});
  }
  return request;
}

}  // namespace redpoll::unmasker

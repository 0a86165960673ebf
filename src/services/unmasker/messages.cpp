#include "services/unmasker/messages.h"

#include <sodium.h>

#include "base/tree.h"
#include "device/protocol/json_messages.h"
#include "device/update/accumulator.h"
#include "host/privacy/noise.h"

namespace redpoll::unmasker {
namespace {

bool are_sound(const MaskingTerms& terms) {
  constexpr int64_t kMostNumbers = 500'000'000;  // of the largest model that a server takes
  constexpr int64_t kMostHeight = 32;
  const auto is_within = [](int64_t number, int64_t most) { return number >= 0 && number <= most; };
  return is_within(terms.narrow, kMostNumbers) && is_within(terms.wide, kMostNumbers - terms.narrow) &&
         is_within(terms.deviation, kMaxDeviation) && is_within(terms.tree_height, kMostHeight) &&
         is_within(terms.threshold, kMaxUpdates) && terms.ring_bits >= 1 && terms.ring_bits <= 64;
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

std::string encode(const SeedRequest& request) {
  Tree::List seeds;
  for (const SealedSeed& seed : request.seeds)
    seeds.emplace_back(Tree::Table{{"task", seed.task}, {"sealed", to_hex(seed.box)}});
  return text(R"({"terms":)", protocol::encode(request.terms), R"(,"seeds":)", to_json(std::move(seeds)),
              "}");
}

Result<SeedRequest> decode_request(std::string_view json) {
  const Tree tree = RP_TRY(parse_json(json, kMaxRequestBytes));
  const auto* seeds = tree.find_as<Tree::List>("seeds");
  if (tree.find("terms") == nullptr || seeds == nullptr)
    return invalid("the body needs 'terms' and a list of 'seeds'");
  if (std::ssize(*seeds) > kMaxUpdates)
    return invalid("there are ", seeds->size(), " seeds; the limit is ", kMaxUpdates);
  SeedRequest request;
  request.terms = RP_TRY(protocol::decode<MaskingTerms>(to_json(*tree.find("terms"))).within("terms"));
  if (!are_sound(request.terms)) return invalid("the terms are out of range");
  for (const Tree& seed : *seeds) {
    const auto* task = seed.find_as<int64_t>("task");
    const auto* sealed = seed.find_as<std::string>("sealed");
    if (task == nullptr || sealed == nullptr) return invalid("each seed needs a 'task' and a text 'sealed'");
    request.seeds.push_back({*task, from_hex(*sealed)});
  }
  return request;
}

}  // namespace redpoll::unmasker

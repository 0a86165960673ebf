// An offer with its owner's signatures, as a device and a server read them.
#include <sodium.h>

#include "device/protocol/signatures.h"
#include "fuzz/target.h"
#include "services/server/core/signing.h"

namespace redpoll::fuzz {
namespace signed_target {

using protocol::Subject;

// No mutation forges a signature, so the input's statement is signed here.
std::string line_for(const Tree& statement, Key& public_key) {
  std::array<unsigned char, crypto_sign_SECRETKEYBYTES> secret{};
  std::array<unsigned char, crypto_sign_BYTES> signature{};
  crypto_sign_seed_keypair(public_key.data(), secret.data(), Key().data());
  const std::string message = protocol::message_to_sign(Subject::kJob, to_json(statement));
  crypto_sign_detached(signature.data(), nullptr, reinterpret_cast<const unsigned char*>(message.data()),
                       message.size(), secret.data());
  return text(to_hex(public_key), " ", to_hex(std::as_bytes(std::span(signature))), " ", to_json(statement));
}

Status read(ByteView input) {
  const Tree file = RP_TRY(parse_json(as_text(input)));
  Tree offer = *RP_TRY(file.member("offer"));
  const Tree* statement = RP_TRY(file.member("statement"));
  const std::string forged(offer.optional_string("signatures"));
  static_cast<void>(protocol::read_owner_keys(forged));
  static_cast<void>(read_signatures(Subject::kJob, forged));

  Key key{};
  const std::string line = line_for(*statement, key);
  offer["signatures"] = text(line, "\n", forged);
  RP_CHECK(protocol::check_offer(Subject::kModel, offer, "job", {&key, 1}, 0).reason != nullptr);
  const protocol::Clearance clearance = protocol::check_offer(Subject::kJob, offer, "job", {&key, 1}, 0);
  RP_TRY(read_signatures(Subject::kJob, line));
  if (clearance.reason != nullptr) return invalid(clearance.message);
  RP_CHECK(
      !protocol::first_difference(protocol::terms_of_offer(Subject::kJob, offer), *statement->find("terms")));
  return {};
}

const Registration kTarget({"signed", read, mutate_json});

}  // namespace signed_target
}  // namespace redpoll::fuzz

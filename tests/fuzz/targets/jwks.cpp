// An identity provider's keys.
#include "fuzz/target.h"
#include "services/common/jwt.h"

namespace redpoll::fuzz {
namespace jwks_target {

// For each algorithm, a header and empty claims; then a signature of its length that nobody made.
constexpr std::pair<const char*, size_t> kTokens[] = {{"eyJhbGciOiJSUzI1NiJ9.e30.", 342},
                                                      {"eyJhbGciOiJQUzI1NiJ9.e30.", 342},
                                                      {"eyJhbGciOiJFUzI1NiJ9.e30.", 86},
                                                      {"eyJhbGciOiJFZERTQSJ9.e30.", 86}};

Status read(ByteView input) {
  const KeySet set = RP_TRY(read_key_set(as_text(input)));
  RP_CHECK(read_key_set(set.json).value().json == set.json);
  const JwtVerifier verifier{.keys = set.keys};
  for (const auto& [start, digits] : kTokens)
    RP_CHECK(!verifier.verify(start + std::string(digits, 'Q'), {}).ok());
  return {};
}

const Registration kTarget({"jwks", read, mutate_json});

}  // namespace jwks_target
}  // namespace redpoll::fuzz

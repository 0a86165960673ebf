// What a server asks of an unmasker.
#include "fuzz/target.h"
#include "services/unmasker/messages.h"

namespace redpoll::fuzz {
namespace seeds_target {

Status read(ByteView input) {
  const std::string written = unmasker::encode(RP_TRY(unmasker::decode_request(as_text(input))));
  RP_CHECK(unmasker::encode(unmasker::decode_request(written).value()) == written);
  return {};
}

const Registration kTarget({"seeds", read, mutate_json});

}  // namespace seeds_target
}  // namespace redpoll::fuzz

// Updates of builtin:xor, as devices upload them in our protocol.
#include "device/protocol/payloads.h"
#include "engine/model/builtin.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace update_target {

Status read(ByteView input) {
  static const Model kModel = builtin_model("xor", 0).value();
  const UpdateLayout layout = update_layout(kModel, {});
  Update update;
  std::optional<UpdateFault> fault = RP_TRY(protocol::decode_update(input, kModel, layout, update));
  if (!fault) fault = find_fault(update, layout);
  if (fault) return invalid(fault->detail);
  UpdateSum sum = empty_sum(layout);
  accumulate(sum, update, layout, kFullWeight);
  return {};
}

// Often changes only the numbers, which end the file.
void mutate(Bytes& file, Mutator& mutator) {
  constexpr size_t kNumberBytes = 88;
  if (file.size() < kNumberBytes || mutator.one_in(2)) return mutate_bytes(file, mutator);
  file[file.size() - 1 - mutator.below(kNumberBytes)] = static_cast<std::byte>(mutator.below(256));
}

const Registration kTarget({"update", read, mutate});

}  // namespace update_target
}  // namespace redpoll::fuzz

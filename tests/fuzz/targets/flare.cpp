// The bodies of FLARE's requests, with results for builtin:xor in either payload.
#include "engine/model/builtin.h"
#include "fuzz/target.h"
#include "services/http/message.h"
#include "services/server/api/flare/bodies.h"

namespace redpoll::fuzz {
namespace flare_target {

Status read_update(ByteView body, bool as_weights) {
  static const Model kModel = builtin_model("xor", 0).value();
  const UpdateLayout layout = update_layout(kModel, {});
  Update update;
  const flare::Report report = RP_TRY(flare::read_result(body, kModel, layout, as_weights, update));
  if (report.failure || report.fault || find_fault(update, layout)) return invalid("it is no sound update");
  UpdateSum sum = empty_sum(layout);
  accumulate(sum, update, layout, kFullWeight);
  return {};
}

Status read(ByteView input) {
  // The padding may hold anything, so the input chooses it.
  Bytes padded(input.size() + http::kBodyPadding, input.empty() ? std::byte() : input[input.size() / 2]);
  std::ranges::copy(input, padded.begin());
  const ByteView body = std::span(padded).first(input.size());
  const Status as_tensors = read_update(body, false);
  const Status as_weights = read_update(body, true);
  RP_TRY(flare::read_envelope(body));
  return as_tensors.ok() ? as_tensors : as_weights;
}

const Registration kTarget({"flare", read, mutate_json});

}  // namespace flare_target
}  // namespace redpoll::fuzz

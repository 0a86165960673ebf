// The result of a statistics job, as a training job takes it.
#include "engine/model/builtin.h"
#include "fuzz/target.h"
#include "host/statistics/supply.h"

namespace redpoll::fuzz {
namespace statistics_target {

Status read(ByteView input) {
  const KnownStatistics known = RP_TRY(parse_statistics(as_text(input)));
  Model model = RP_TRY(builtin_model("xor", 0));
  return supply_statistics(
      {.class_weights = ClassWeights::kBalanced, .privacy = {.is_on = true, .delta = 1e-6}}, known, model);
}

const Registration kTarget({"statistics", read, mutate_json});

}  // namespace statistics_target
}  // namespace redpoll::fuzz

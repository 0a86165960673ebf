// ExecuTorch programs: the listing, the summary, the main method and the last.
#include "device/formats/pte/pte.h"
#include "fuzz/exercise.h"
#include "fuzz/target.h"
#include "host/interop/pte/summary.h"

namespace redpoll::fuzz {
namespace pte_target {

Status read(ByteView input) {
  static_cast<void>(pte::list_instructions(input));
  const ExternalTensors external = [](std::string_view) { return Tensor(DType::kFloat32, {2, 3}); };
  if (const Result<pte::Summary> summary = pte::summarize(input);
      summary.ok() && summary->methods.size() > 1) {
    Result<Model> last = read_pte(input, {summary->methods.back().name, external});
    if (last.ok()) static_cast<void>(exercise(std::move(*last)));
  }
  return exercise(RP_TRY(read_pte(input, {.external = external})));
}

const Registration kTarget({"pte", read, mutate_flatbuffer});

}  // namespace pte_target
}  // namespace redpoll::fuzz

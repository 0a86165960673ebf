// The archives of torch.export.save, by way of the code that tells formats apart.
#include "host/interop/exported/pt2.h"
#include "fuzz/exercise.h"
#include "fuzz/target.h"
#include "host/interop/exported/summary.h"
#include "host/interop/model_io.h"

namespace redpoll::fuzz {
namespace pt2_target {

Status read(ByteView input) {
  Result<Model> model = read_model(input);
  for (const Pt2Contents::Method& method : RP_TRY(read_pt2_contents(input)).methods) {
    static_cast<void>(exported::summarize(method.program));
    static_cast<void>(exported::graph_text(method.program));
  }
  return exercise(RP_TRY(std::move(model)));
}

const Registration kTarget({"pt2", read, mutate_zip});

}  // namespace pt2_target
}  // namespace redpoll::fuzz

// EXIR archives: read, described, saved again, and run as a model.
#include "host/interop/exir/exir.h"

#include "fuzz/exercise.h"
#include "fuzz/target.h"
#include "host/interop/exported/summary.h"

namespace redpoll::fuzz {
namespace exir_target {

Status read(ByteView input) {
  const exir::Archive archive = RP_TRY(exir::read(input));
  static_cast<void>(exported::summarize(*archive.program));
  static_cast<void>(exported::graph_text(*archive.program));
  RP_TRY(exir::example_inputs_of(archive));
  RP_TRY(exir::write(RP_TRY(exir::with_state_dict(archive, RP_TRY(exir::state_dict_of(archive))))));
  return exercise(RP_TRY(exir::to_model(archive)));
}

const Registration kTarget({"exir", read, mutate_zip});

}  // namespace exir_target
}  // namespace redpoll::fuzz

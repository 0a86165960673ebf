// A device's proposal of a job's columns.
#include "services/server/core/columns.h"

#include "engine/model/builtin.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace columns_target {

Status read(ByteView input) {
  static const Model model = builtin_model("xor", 0).value();
  const DataOptions job{.categories = Tree::Table{{"city", Tree::List{"Oslo"}}}};
  const DataDescription columns = RP_TRY(read_proposal(as_text(input), job));
  RP_CHECK(read_columns(to_json(tree_of(columns))).value() == columns);
  RP_TRY(check_columns_fit(columns, model));
  RP_CHECK(columns.features.size() == 2);
  return {};
}

const Registration kTarget({"columns", read, mutate_json});

}  // namespace columns_target
}  // namespace redpoll::fuzz

// LEAF's JSON.
#include "fuzz/data_files.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace leaf_target {

const Registration kTarget({"leaf", [](ByteView input) { return read_data_file(input, "users.json"); },
                            mutate_json});

}  // namespace leaf_target
}  // namespace redpoll::fuzz

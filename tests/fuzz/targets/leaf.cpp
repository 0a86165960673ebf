// LEAF's JSON.
#include "fuzz/data_files.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace {

const Registration kTarget({"leaf", [](ByteView input) { return read_data_file(input, "users.json"); },
                            mutate_json});

}  // namespace
}  // namespace redpoll::fuzz

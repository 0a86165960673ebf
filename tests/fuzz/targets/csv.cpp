// Tables, in any encoding and with any delimiter.
#include "fuzz/data_files.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace csv_target {

const Registration kTarget({"csv", [](ByteView input) { return read_data_file(input, "table.csv"); }});

}  // namespace csv_target
}  // namespace redpoll::fuzz

// Partitions in each of their forms.
#include "host/readers/partition.h"

#include "fuzz/data_files.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace partition_target {

// Rows 1 and 4 were left out, and row 2 is two examples.
Status read(ByteView input) {
  Partition partition = RP_TRY(read_partition(as_data_file(input, "partition")));
  Examples examples{.name = "data"};
  examples.data.push_back({Tensor(DType::kFloat32, {5, 1})});
  const LoadedData data{.dataset = RP_TRY(dataset_in_memory(std::move(examples))),
                        .stored_rows = StoredRows{6, {0, 2, 2, 3, 5}}};
  for (const Partition::Device& device : RP_TRY(apply_partition(std::move(partition), data, false)).devices) {
    for (const int64_t example : device.rows) RP_CHECK(example >= 0 && example < 5);
  }
  return {};
}

const Registration kTarget({"partition", read});

}  // namespace partition_target
}  // namespace redpoll::fuzz

#include "device/algorithms/task_batches.h"

namespace redpoll {

Result<std::optional<BatchView>> TaskBatches::next() {
  Position& at = position_;
  while (at.given != local_.steps) {
    if (!at.is_in_epoch) {
      // After an epoch that gave nothing, a count of steps might never be reached.
      if (local_.steps ? at.given == at.given_before_epoch : at.epoch + 1 == local_.epochs) break;
      at = {at.epoch + 1, at.read, at.given, at.read, at.given, true};
      RP_TRY(stream_.start(key_.with("shuffle").with(static_cast<uint64_t>(at.epoch))));
    }
    const RandomKey chance = key_.with("transforms").with(static_cast<uint64_t>(at.epoch));
    const std::optional<BatchView> batch =
        RP_TRY(stream_.next(chance.with(static_cast<uint64_t>(at.read - at.read_before_epoch))));
    at.is_in_epoch = batch.has_value();
    if (!batch) continue;
    ++at.read;
    if (loss_weight(stream_.labels(), batch->targets, batch->data[0].shape[0]) == 0) continue;
    ++at.given;
    return batch;
  }
  return std::nullopt;
}

}  // namespace redpoll

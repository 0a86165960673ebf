// The batches of one task, through all of its epochs or steps.
#pragma once

#include "device/algorithms/local_training.h"
#include "device/data/stream.h"

namespace redpoll {

/// Their order and their transforms follow from the key. One in which every label is ignored is left out,
/// since the mean over no labels is NaN, which would pass for divergence.
class TaskBatches {
 public:
  /// `local`, the source's data set and the model must outlive it.
  TaskBatches(const BatchSource& source, const Model& model, const LocalTraining& local,
              const BatchTransform& transform, RandomKey key)
      : stream_(source, model, local.batching, transform), local_(local), key_(key) {}

  /// Goes back to before the first.
  void rewind() { position_ = {}; }
  /// Valid until the next call; nothing after the last.
  Result<std::optional<BatchView>> next();

  // Of the batch that `next` gave. The first two count from 0.
  int64_t epoch() const { return position_.epoch; }
  int64_t step() const { return position_.read - 1; }
  std::span<const int64_t> rows() const { return stream_.rows(); }

 private:
  struct Position {
    int64_t epoch = -1;
    int64_t read = 0;
    int64_t given = 0;
    int64_t read_before_epoch = 0;
    int64_t given_before_epoch = -1;
    bool is_in_epoch = false;
  };

  BatchStream stream_;
  const LocalTraining& local_;
  RandomKey key_;
  Position position_;
};

}  // namespace redpoll

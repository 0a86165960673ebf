// Passes over examples, a batch at a time: read, transformed, and fitted to the model.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "device/data/batches.h"
#include "device/data/transforms.h"

namespace redpoll {

/// Where batches come from: a data set with random access, or two functions that give examples in order.
struct BatchSource {
  int64_t size = 0;
  const Dataset* dataset = nullptr;  // if not null, the two functions are unused
  std::function<Status()> reset;
  std::function<Status(int64_t count, Batch& batch)> read;

  static BatchSource of(const Dataset& examples) { return {examples.size(), &examples}; }
  std::string name() const { return dataset != nullptr ? dataset->name() : "the data set"; }
};

/// Holds one batch at a time. The source's data set and the model must outlive it.
class BatchStream {
 public:
  BatchStream(BatchSource source, const Model& model, const Batching& batching, BatchTransform transform);
  BatchStream(const BatchStream&) = delete;
  BatchStream& operator=(const BatchStream&) = delete;
  ~BatchStream();

  /// Begins a pass. The order of a data set that has random access depends on `key` alone.
  Status start(RandomKey key);
  /// The next batch for training, valid until the next call; nothing once the pass is over.
  Result<std::optional<BatchView>> next(RandomKey key);
  /// Of the batch that `next` gave.
  const Labels& labels() const { return reader_->labels(); }

  /// Its rows in the data set; none if it was transformed, or came from a source without random access.
  std::span<const int64_t> rows() const { return given_rows_; }

  /// The next batch as transforms leave it, before it is fitted; null once the pass is over.
  Result<const Dataset*> next_examples(RandomKey key, bool is_training);

 private:
  class BatchDataset;

  Status read_rows(std::span<const int64_t> rows);

  BatchSource source_;
  const Model& model_;
  Batching batching_;
  BatchTransform transform_;
  EpochOrder order_;       // of a data set with random access
  DataLayout raw_layout_;  // in which its rows are given to transforms
  int64_t remaining_ = 0;  // examples in this pass, of a source without random access
  std::unique_ptr<BatchDataset> current_;
  std::optional<BatchReader> reader_;
  DataLayout reader_layout_;   // what `reader_` was made for
  std::vector<int64_t> rows_;  // 0, 1, ... up to its capacity
  std::span<const int64_t> given_rows_;
  bool needs_check_ = false;
};

}  // namespace redpoll

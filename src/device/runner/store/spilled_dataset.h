// A data set that is written to a file part by part, and then mapped from there.
#pragma once

#include "base/platform/files.h"
#include "device/data/dataset.h"

namespace redpoll::sdk {

/// The file has no name, so it goes with this object or with the process.
class SpilledDataset final : public BasicDataset {
 public:
  /// For a file in `folder`.
  explicit SpilledDataset(std::string folder)
      : BasicDataset("the stored examples"), folder_(std::move(folder)) {}

  /// Appends the part's examples. False if its columns are unlike the earlier parts'; the data set is then of
  /// no further use.
  Result<bool> add(const Dataset& part);
  /// After the last part, and before any example is read.
  Status map();

  int64_t size() const override { return starts_.back(); }
  Status read(size_t column, std::span<const int64_t> rows, Tensor& out) const override;
  Sequence sequence(int64_t row) const override;
  std::string locate(size_t column, int64_t row) const override;

 private:
  /// One column of a part, in the part's own type; or its sequences.
  struct Block {
    int64_t offset = 0;
    DType dtype = DType::kInt32;
  };

  bool merge_layout(const DataLayout& part);
  Status write_block(ByteView bytes, DType dtype);
  Status write_sequences(const Dataset& part);
  /// The block that has this row, which becomes its number within the block.
  const Block& block_of(size_t column, int64_t& row) const;
  Error failure() const;

  std::string folder_;
  platform::Descriptor file_;
  int64_t written_ = 0;
  std::vector<int64_t> starts_{0};  // the first row of each part, and then the size
  std::vector<Block> blocks_;       // of each part: one for each column, and one for its sequences
  SharedBytes mapped_;
};

}  // namespace redpoll::sdk

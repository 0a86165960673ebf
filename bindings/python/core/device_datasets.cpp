// The three forms of an app's data: arrays, examples that are read by index, and a stream of batches.
#include <numeric>

#include "array_dataset.h"
#include "device_adapters.h"
#include "device_call.h"

namespace redpoll::python {
namespace {

struct OwnedArrays {
  explicit OwnedArrays(nb::handle examples) : dataset(examples, lent) {}

  std::deque<BorrowedArray> lent;
  ArrayDataset dataset;
};

/// Only the thread that is in the SDK reads it.
class AppRows final : public Dataset {
 public:
  AppRows(int64_t size, nb::handle first, nb::handle read) : size_(size), read_(nb::borrow(read)) {
    const OwnedArrays sample(first);
    layout_ = sample.dataset.layout();
    name_ = sample.dataset.name();
  }

  int64_t size() const override { return size_; }
  const DataLayout& layout() const override { return layout_; }
  std::string name() const override { return name_; }

  // A batch's later columns come from the same reading as its first, since an app may augment at random.
  Status read(size_t column, std::span<const int64_t> rows, Tensor& out) const override {
    if (rows.empty()) return {};
    if (column == 0 || !arrays_ || !std::ranges::equal(rows, rows_)) RP_TRY(fetch(rows));
    std::vector<int64_t> all(rows.size());
    std::iota(all.begin(), all.end(), int64_t{0});
    return arrays_->dataset.read(column, all, out);
  }

  std::string locate(size_t column, int64_t row) const override {
    return text(name_, "[", row, "]: ", layout_.columns[column].array_name);
  }

 private:
  Status fetch(std::span<const int64_t> rows) const {
    return DeviceCall::current().ask_app("data set", [&] {
      arrays_.reset();
      nb::list indices;
      for (const int64_t row : rows) indices.append(row);
      auto arrays = std::make_unique<OwnedArrays>(read_(indices));
      const auto& columns = arrays->dataset.layout().columns;
      if (arrays->dataset.size() != std::ssize(rows) ||
          !std::ranges::equal(columns, layout_.columns, {}, &ColumnSpec::shape, &ColumnSpec::shape))
        raise_error(invalid(name_, "[", rows[0], "] should have the shapes of ", name_, "[0]"));
      arrays_ = std::move(arrays);
      rows_.assign(rows.begin(), rows.end());
    });
  }

  int64_t size_;
  nb::object read_;
  DataLayout layout_;
  std::string name_;
  mutable std::vector<int64_t> rows_;
  mutable std::unique_ptr<OwnedArrays> arrays_;  // of `rows_`
};

class AppStream final : public sdk::Dataset {
 public:
  explicit AppStream(nb::handle stream) : stream_(nb::borrow(stream)) {}

  Result<int64_t> size() override {
    int64_t count = 0;
    RP_TRY(DeviceCall::current().ask_app("data set",
                                         [&] { count = nb::cast<int64_t>(stream_.attr("size")()); }));
    return count;
  }

  Status get_next_batch(int64_t count, Batch& batch) override {
    return DeviceCall::current().ask_app("data set",
                                         [&] { batch = batch_from(stream_.attr("next")(count)); });
  }

  Status reset() override {
    return DeviceCall::current().ask_app("data set", [&] { stream_.attr("reset")(); });
  }

 private:
  nb::object stream_;
};

}  // namespace

SharedDataset dataset_of_arrays(nb::handle examples) {
  const auto owned = share_with_gil<OwnedArrays>(examples);
  return {sdk::dataset_of(std::shared_ptr<const Dataset>(owned, &owned->dataset))};
}

SharedDataset dataset_of_rows(int64_t size, nb::handle first, nb::handle read) {
  return {sdk::dataset_of(share_with_gil<AppRows>(size, first, read))};
}

SharedDataset dataset_of_stream(nb::handle stream) { return {share_with_gil<AppStream>(stream)}; }

}  // namespace redpoll::python

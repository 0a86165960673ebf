// A data set over a caller's arrays.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "borrowed_array.h"
#include "device/data/dataset.h"

namespace redpoll::python {

/// Arrays of one length, read in place.
class ArrayDataset final : public BasicDataset {
 public:
  /// From the package's `Examples`. `lent` keeps the arrays, and must outlive the data set.
  ArrayDataset(nb::handle examples, std::deque<BorrowedArray>& lent)
      : BasicDataset(to_string(nb::cast<nb::bytes>(examples.attr("name")))) {
    layout_.data_count = nb::cast<size_t>(examples.attr("data_count"));
    for (const auto& [name, array] : nb::cast<nb::dict>(examples.attr("arrays"))) {
      BorrowedArray& borrowed = lent.emplace_back();
      if (!borrowed.borrow(array)) throw nb::value_error("an array cannot be read in place");
      const TensorView view = views_.emplace_back(borrowed.view());
      if (view.shape.empty() || view.shape[0] != views_[0].shape[0])
        throw nb::value_error("the arrays differ in length");
      size_ = view.shape[0];
      layout_.columns.push_back({.dtype = view.dtype,
                                 .shape = Shape(view.shape.begin() + 1, view.shape.end()),
                                 .array_name = to_string(nb::cast<nb::bytes>(name))});
    }
  }

  int64_t size() const override { return size_; }

  Status read(size_t column, std::span<const int64_t> rows, Tensor& out) const override {
    gather_rows(views_[column], false, rows, out);
    return {};
  }

  std::string locate(size_t column, int64_t row) const override {
    return text(name_, ": ", layout_.columns[column].array_name, "[", row, "]");
  }

 private:
  std::vector<TensorView> views_;
  int64_t size_ = 0;
};

}  // namespace redpoll::python

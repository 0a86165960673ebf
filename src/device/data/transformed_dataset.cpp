// A data set as transforms get it, and as they leave it.
#include <algorithm>

#include "device/data/fit.h"
#include "device/data/transforms.h"

namespace redpoll {
namespace {

class Evaluated final : public Dataset {
 public:
  Evaluated(std::shared_ptr<const Dataset> raw, ColumnSpec input, BatchTransform transform)
      : raw_(std::move(raw)),
        input_(std::move(input)),
        transform_(std::move(transform)),
        layout_(raw_->layout()) {}

  Status find_layout() {
    const int64_t first = 0;
    const Tensor example = RP_TRY(transformed({&first, 1}));
    layout_.columns[0] = {example.dtype(), Shape(example.shape().begin() + 1, example.shape().end())};
    return {};
  }

  int64_t size() const override { return raw_->size(); }
  const DataLayout& layout() const override { return layout_; }
  std::string name() const override { return raw_->name(); }
  std::string locate(size_t column, int64_t row) const override { return raw_->locate(column, row); }

  Status read(size_t column, std::span<const int64_t> rows, Tensor& out) const override {
    if (column > 0 || rows.empty()) return raw_->read(column, rows, out);
    const Tensor values = RP_TRY(transformed(rows));
    convert_elements(values.bytes().data(), values.dtype(), out.bytes().data(), out.dtype(),
                     static_cast<size_t>(values.size()));
    return {};
  }

 private:
  Result<Tensor> transformed(std::span<const int64_t> rows) const {
    Shape shape = input_.shape;
    shape.insert(shape.begin(), std::ssize(rows));
    Batch batch;
    RP_TRY(raw_->read(0, rows, batch.inputs.emplace_back(input_.dtype, std::move(shape))));
    RP_TRY(transform_(batch, RandomKey(), false));
    return std::move(batch.inputs[0]);
  }

  std::shared_ptr<const Dataset> raw_;
  ColumnSpec input_;
  BatchTransform transform_;
  DataLayout layout_;
};

}  // namespace

DataLayout layout_to_transform(const Dataset& dataset, const Model& model) {
  Result<DataLayout> fitted = fit_layout(dataset, model);
  if (fitted.ok()) return std::move(*fitted);
  DataLayout own = dataset.layout();
  if (const Result<DataLayout> inputs = fit_inputs(dataset, model); inputs.ok())
    std::ranges::copy(inputs->columns, own.columns.begin());
  for (ColumnSpec& column : own.columns) {
    if (column.pixels) column.dtype = DType::kFloat32;
  }
  return own;
}

Result<std::shared_ptr<const Dataset>> as_evaluated(std::shared_ptr<const Dataset> dataset,
                                                    const Model& model, const BatchTransform& transform) {
  if (!transform || dataset->size() == 0) return dataset;
  auto evaluated =
      std::make_shared<Evaluated>(dataset, layout_to_transform(*dataset, model).columns[0], transform);
  RP_TRY(evaluated->find_layout().within(dataset->name()));
  return evaluated;
}

}  // namespace redpoll

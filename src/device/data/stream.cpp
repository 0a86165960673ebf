#include "device/data/stream.h"

#include <algorithm>
#include <numeric>

#include "device/data/fit.h"
#include "device/data/images/pixels.h"

namespace redpoll {

// One batch as a data set, so that it is fitted and checked as any other.
class BatchStream::Held final : public Dataset {
 public:
  explicit Held(std::string name) : name_(std::move(name)) {}

  /// After the batch has changed.
  Status survey() {
    layout_.data_count = batch.inputs.size();
    layout_.columns.resize(batch.inputs.size() + batch.labels.size());
    for (size_t i = 0; i < layout_.columns.size(); ++i) {
      const Shape& shape = column(i).shape();
      if (shape.empty() || shape[0] != size()) {
        return invalid(name_, ": a batch of ", size(), " examples has ",
                       i < layout_.data_count ? "an input" : "labels", " of shape ", shape);
      }
      layout_.columns[i].dtype = column(i).dtype();
      layout_.columns[i].shape.assign(shape.begin() + 1, shape.end());
    }
    return {};
  }

  Tensor& column(size_t i) const {
    return i < batch.inputs.size() ? batch.inputs[i] : batch.labels[i - batch.inputs.size()];
  }

  int64_t size() const override { return batch.size(); }
  const DataLayout& layout() const override { return layout_; }
  std::string name() const override { return name_; }
  std::string locate(size_t /*column*/, int64_t row) const override {
    return text(name_, ": example ", row + 1, " of a batch");
  }

  Status read(size_t index, std::span<const int64_t> rows, Tensor& out) const override {
    const Tensor& values = column(index);
    const auto count = static_cast<size_t>(element_count(layout_.columns[index].shape));
    for (size_t i = 0; count > 0 && i < rows.size(); ++i) {
      convert_elements(values.bytes().data() + static_cast<size_t>(rows[i]) * count * size_of(values.dtype()),
                       values.dtype(), out.bytes().data() + i * count * size_of(out.dtype()), out.dtype(),
                       count);
    }
    return {};
  }

  mutable Batch batch;

 private:
  std::string name_;
  DataLayout layout_;
};

BatchStream::BatchStream(BatchSource source, const Model& model, const Batching& batching,
                         BatchTransform transform)
    : source_(std::move(source)),
      model_(model),
      batching_(batching),
      transform_(std::move(transform)),
      order_(source_.dataset != nullptr ? source_.size : 0, batching),
      held_(std::make_unique<Held>(source_.name())) {}

BatchStream::~BatchStream() = default;

Status BatchStream::start(RandomKey key) {
  order_.start(key);
  left_ = source_.size;
  return source_.dataset != nullptr ? Status() : source_.reset().within(source_.name());
}

Status BatchStream::read_rows(std::span<const int64_t> rows) {
  if (raw_.columns.empty()) raw_ = layout_to_transform(*source_.dataset, model_);
  held_->batch.inputs.resize(raw_.data_count);
  held_->batch.labels.resize(raw_.target_count());
  const std::vector<Shape> shapes = batch_shapes(raw_, std::ssize(rows));
  for (size_t i = 0; i < shapes.size(); ++i) {
    Tensor& column = held_->column(i);
    if (column.dtype() != raw_.columns[i].dtype || column.shape() != shapes[i]) {
      RP_TRY(checked_element_count(shapes[i]).within("the batch is too large"));
      column = Tensor(raw_.columns[i].dtype, shapes[i]);
    }
    RP_TRY(source_.dataset->read(i, rows, column));
  }
  return {};
}

Result<const Dataset*> BatchStream::next_examples(RandomKey key, bool is_training) {
  Batch& batch = held_->batch;
  if (source_.dataset != nullptr) {
    const std::span<const int64_t> rows = order_.next();
    if (rows.empty()) return nullptr;
    RP_TRY(read_rows(rows));
  } else {
    const int64_t count = std::min(left_, batching_.batch_size);
    if (count < batching_.shortest_kept()) return nullptr;
    RP_TRY(source_.read(count, batch).within(source_.name()));
    if (batch.size() > count) return invalid(source_.name(), " gave ", batch.size(), " examples for ", count);
    left_ = batch.size() < count ? 0 : left_ - count;
    if (batch.size() < batching_.shortest_kept()) return nullptr;
  }
  if (transform_) RP_TRY(transform_(batch, key, is_training));
  RP_TRY(divide_pixels(model_, batch));
  if (batch.size() == 0) return invalid("a transform left no examples in a batch");
  RP_TRY(held_->survey());
  return held_.get();
}

Result<std::optional<BatchView>> BatchStream::next(RandomKey key) {
  if (source_.dataset != nullptr && !transform_) {
    const int64_t capacity = std::min(batching_.batch_size, source_.size);
    if (!reader_) reader_ = RP_TRY(BatchReader::create(*source_.dataset, model_, capacity));
    const std::span<const int64_t> rows = order_.next();
    if (rows.empty()) return std::nullopt;
    return RP_TRY(reader_->read(rows));
  }

  const Dataset* examples = RP_TRY(next_examples(key, true));
  if (examples == nullptr) return std::nullopt;
  const DataLayout& layout = examples->layout();
  const auto count = static_cast<size_t>(examples->size());
  if (count > rows_.size() || layout.columns != read_as_.columns ||
      layout.data_count != read_as_.data_count) {
    reader_ = RP_TRY(BatchReader::create(*examples, model_, examples->size()));
    read_as_ = layout;
    rows_.resize(count);
    std::iota(rows_.begin(), rows_.end(), int64_t{0});
    // A float that is cut to an integer would hide its fault from the model.
    const auto is_kept = [](const ColumnSpec& from, const ColumnSpec& to) {
      return !is_floating(from.dtype) || is_floating(to.dtype);
    };
    needs_check_ =
        !std::ranges::equal(layout.columns, RP_TRY(fit_layout(*examples, model_)).columns, is_kept);
  }
  if (needs_check_) RP_TRY(check_examples(*examples, model_));
  return RP_TRY(reader_->read(std::span(rows_).first(count)));
}

}  // namespace redpoll

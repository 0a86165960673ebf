#include "device/data/batches.h"

#include <algorithm>
#include <numeric>

#include "device/data/fit.h"
#include "device/data/labels/label_check.h"
#include "device/data/scaling.h"

namespace redpoll {

BatchRange batch_range(const Model& model) {
  if (const std::optional<int64_t> fixed = fixed_batch_size(model)) return {*fixed, *fixed};
  for (const BatchInput& data : data_inputs(model)) {
    const std::vector<Size>& shape = data.input->spec.shape;
    if (shape.empty() || shape[0].is_fixed()) continue;
    const Symbol& symbol = data.program->symbols[static_cast<size_t>(shape[0].symbol)];
    return {std::max<int64_t>(symbol.min, 1), std::max<int64_t>(symbol.max, 1)};
  }
  return {};
}

int64_t smallest_batch(const Model& model) {
  const auto trains_on = [&](int64_t rows) {
    return describe_step(model, {}, example_batch(model, rows)).ok();
  };
  const int64_t exported = batch_range(model).smallest;
  return exported > 1 || trains_on(1) || !trains_on(2) ? exported : 2;
}

std::vector<Shape> example_batch(const Model& model, int64_t batch_size) {
  std::vector<Shape> shapes;
  for (const BatchInput& data : data_inputs(model)) {
    Shape& shape = shapes.emplace_back(example_shape(*data.program, data.input->spec));
    if (!shape.empty() && !data.input->spec.shape[0].is_fixed()) shape[0] = batch_size;
  }
  return shapes;
}

int64_t batch_count(int64_t examples, const Batching& batching) {
  return examples / batching.batch_size +
         (examples % batching.batch_size >= batching.shortest_kept() ? 1 : 0);
}

EpochOrder::EpochOrder(int64_t examples, const Batching& batching)
    : batching_(batching), rows_(static_cast<size_t>(examples)), position_(rows_.size()) {
  RP_CHECK(batching.batch_size > 0);
}

void EpochOrder::start(RandomKey key) {
  std::iota(rows_.begin(), rows_.end(), int64_t{0});
  if (batching_.shuffle) Random(key).shuffle(std::span(rows_));
  position_ = 0;
}

std::span<const int64_t> EpochOrder::next() {
  const auto full = static_cast<size_t>(batching_.batch_size);
  const size_t count = std::min(full, rows_.size() - position_);
  if (count < static_cast<size_t>(batching_.shortest_kept())) return {};
  position_ += count;
  return std::span(rows_).subspan(position_ - count, count);
}

[[gnu::cold]] Result<BatchReader> BatchReader::create(const Dataset& dataset, const Model& model,
                                                      int64_t capacity) {
  const DataLayout layout = RP_TRY(fit_layout(dataset, model));
  BatchReader reader(dataset);
  reader.labels_ = labels_of(model, layout);
  RP_TRY(reader.make_buffers(layout, model.data, capacity));
  return reader;
}

[[gnu::cold]] Result<BatchReader> BatchReader::for_inputs(const Dataset& dataset, const Model& model,
                                                          int64_t capacity) {
  BatchReader reader(dataset);
  RP_TRY(reader.make_buffers(RP_TRY(fit_inputs(dataset, model)), model.data, capacity));
  return reader;
}

[[gnu::cold]] Status BatchReader::make_buffers(const DataLayout& fitted, const DataDescription& description,
                                               int64_t capacity) {
  const std::vector<Shape> shapes = batch_shapes(fitted, capacity);
  for (size_t column = 0; column < shapes.size(); ++column) {
    const ColumnSpec& spec = fitted.columns[column];
    RP_TRY(checked_element_count(shapes[column]).within("the batch is too large"));
    Buffer& buffer =
        buffers_.emplace_back(Buffer{.values = Tensor(spec.dtype, shapes[column]), .shape = shapes[column]});
    const bool is_input = column < fitted.data_count;
    const Scale& scale = is_input ? description.input_scale(column) : description.target_scale;
    if (scale.empty() || column > fitted.data_count) continue;
    buffer.scale = &scale;
    buffer.run = normalisation_run(spec.shape, std::ssize(scale.mean));
    if (buffer.run == 0 || spec.dtype != DType::kFloat32 || scale.deviation.size() != scale.mean.size()) {
      return invalid("the model's normalisation has ", scale.mean.size(), " means and ",
                     scale.deviation.size(), " deviations, which do not suit ",
                     is_input ? "an input" : "a target", " of ", spec.dtype, spec.shape);
    }
    if (has_large_mean(scale) && !dataset_->layout().columns[column].pixels)
      buffer.doubles.emplace(DType::kFloat64, shapes[column]);
  }
  views_.resize(buffers_.size());
  return {};
}

Status BatchReader::fill(size_t column, std::span<const int64_t> rows) {
  Buffer& buffer = buffers_[column];
  buffer.shape[0] = std::ssize(rows);
  views_[column] = {buffer.values.dtype(), buffer.shape, buffer.values.bytes().data()};
  const auto count = static_cast<size_t>(views_[column].size());
  RP_TRY(dataset_->read(column, rows, buffer.doubles ? *buffer.doubles : buffer.values));
  if (buffer.doubles) {
    const std::span<double> doubles = buffer.doubles->as<double>().first(count);
    normalise(doubles, buffer.run, *buffer.scale);
    std::ranges::copy(doubles, buffer.values.as<float>().begin());
  } else if (buffer.scale != nullptr) {
    normalise(buffer.values.as<float>().first(count), buffer.run, *buffer.scale);
  }
  return {};
}

Result<BatchView> BatchReader::read(std::span<const int64_t> rows) {
  for (size_t column = 0; column < buffers_.size(); ++column) RP_TRY(fill(column, rows));
  const size_t data_count = dataset_->layout().data_count;
  if (data_count < views_.size())
    RP_TRY(check_label_range(labels_, {*dataset_, data_count, rows, views_[data_count]}));
  return BatchView{std::span(views_).first(data_count), std::span(views_).subspan(data_count)};
}

}  // namespace redpoll

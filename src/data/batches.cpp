#include "data/batches.h"

#include <algorithm>
#include <numeric>

#include "data/fit.h"

namespace redpoll {
namespace {

Result<int64_t> run_in_model(const ColumnSpec& input, const DataDescription& description) {
  const int64_t groups = std::ssize(description.mean);
  if (groups == 0) return 0;
  const int64_t run = normalisation_run(input.shape, groups);
  if (run > 0 && input.dtype == DType::kFloat32 && std::ssize(description.deviation) == groups) return run;
  return invalid("the model's normalisation has ", groups, " means and ", description.deviation.size(),
                 " deviations, which do not suit an input of ", input.dtype, input.shape);
}

}  // namespace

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

int64_t normalisation_run(ShapeView example, int64_t means) {
  const int64_t values = element_count(example);
  if (means == 1 || (!example.empty() && means == example[0])) return values / means;
  return means == values || (!example.empty() && means == example.back()) ? 1 : 0;
}

void normalise(std::span<float> examples, int64_t run, const DataDescription& scale) {
  for (float* values = examples.data(); values < examples.data() + examples.size();) {
    for (size_t group = 0; group < scale.mean.size(); ++group, values += run) {
      const float mean = scale.mean[group];
      const float deviation = scale.deviation[group];
      for (int64_t i = 0; i < run; ++i) values[i] = (values[i] - mean) / deviation;
    }
  }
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
  BatchReader reader(dataset, model.data);
  reader.run_ = RP_TRY(run_in_model(layout.columns[0], model.data));
  reader.labels_ = labels_of(model, layout);
  reader.shapes_ = batch_shapes(layout, capacity);
  for (size_t column = 0; column < layout.columns.size(); ++column) {
    RP_TRY(checked_element_count(reader.shapes_[column]).within("the batch is too large"));
    reader.buffers_.emplace_back(layout.columns[column].dtype, reader.shapes_[column]);
  }
  reader.views_.resize(layout.columns.size());
  return reader;
}

Result<BatchView> BatchReader::read(std::span<const int64_t> rows) {
  for (size_t column = 0; column < buffers_.size(); ++column) {
    Tensor& buffer = buffers_[column];
    RP_TRY(dataset_->read(column, rows, buffer));
    shapes_[column][0] = std::ssize(rows);
    views_[column] = {buffer.dtype(), shapes_[column], buffer.bytes().data()};
  }
  if (run_ > 0)
    normalise(buffers_[0].as<float>().first(static_cast<size_t>(views_[0].size())), run_, *description_);
  const size_t data_count = dataset_->layout().data_count;
  return BatchView{std::span(views_).first(data_count), std::span(views_).subspan(data_count)};
}

}  // namespace redpoll

#include "host/setup/custom_scoring.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/data/batches.h"
#include "device/data/scaling.h"
#include "device/data/texts/sequences.h"
#include "device/task/scoring.h"

namespace redpoll {
namespace {

// What one trainer takes at a time: one batch, or texts that are sorted into several.
struct ScoredPart {
  const Dataset* dataset = nullptr;
  ScoringPlan plan;
  int64_t first = 0;
  int64_t offset = 0;  // of its data set, among all the examples
};

struct ScoredBatch {
  std::vector<int64_t> positions;  // of its examples among all; any further rows only fill the batch
  int64_t rows = 0;
  std::vector<Tensor> columns;  // the outputs that are over the examples, and then the targets

  // An output such as [batch * length, classes] has several rows for each example.
  Shape shape_of_example(size_t column) const {
    Shape shape = columns[column].shape();
    shape[0] /= rows;
    return shape;
  }
};

// For each output, whether its first axis runs over the examples.
std::vector<bool> outputs_over_examples(const Model& model) {
  const Program& program = model.evaluation ? *model.evaluation : model.training;
  const Size& batch = inputs_of(program, InputRole::kData)[0]->spec.shape[0];
  const auto is_batch = [&](const Size& size) { return !size.is_fixed() && size.symbol == batch.symbol; };
  std::vector<bool> found;
  for (const ProgramOutput* output : outputs_of(program, OutputRole::kOutput)) {
    const std::vector<Size>& shape = output->spec.shape;
    const bool may_be = !shape.empty() && std::ranges::none_of(std::span(shape).subspan(1), is_batch);
    found.push_back(may_be &&
                    (!shape[0].is_fixed() || (batch.is_fixed() && shape[0].constant % batch.constant == 0)));
  }
  return found;
}

Status check_input_bytes(double bytes) {
  if (bytes <= static_cast<double>(kMaxMetricInputBytes)) return {};
  return invalid("for the custom metrics, the outputs and targets of the evaluation data would take ",
                 std::llround(bytes), " bytes or more, but the limit is ", kMaxMetricInputBytes,
                 "; use fewer examples");
}

Result<Tensor> in_own_units(const Tensor& output, const Scale& scale) {
  const int64_t run = normalisation_run(ShapeView(output.shape()).subspan(1), std::ssize(scale.mean));
  if (run == 0) {
    return invalid("the model scales ", scale.mean.size(), " targets, but its output has shape ",
                   output.shape());
  }
  Tensor numbers(output.view(), DType::kFloat64);
  for (size_t at = 0; double& number : numbers.as<double>()) {
    const size_t group = at++ / static_cast<size_t>(run) % scale.mean.size();
    number = number * scale.deviation[group] + scale.mean[group];
  }
  return numbers;
}

// Read again, since undoing the scale would not give the data's own digits.
Result<Tensor> unscaled_target(const Dataset& dataset, std::span<const int64_t> rows, ShapeView shape) {
  const size_t column = dataset.layout().data_count;
  const bool is_pixels = dataset.layout().columns[column].pixels;
  Tensor target(is_pixels ? DType::kFloat32 : DType::kFloat64, Shape(shape.begin(), shape.end()));
  RP_TRY(dataset.read(column, rows, target));
  return Tensor(target.view(), DType::kFloat64);
}

Result<std::vector<Tensor>> targets_in(const BatchView& batch, const Model& model, const Labels& labels,
                                       const Dataset& dataset, std::span<const int64_t> rows) {
  std::vector<Tensor> targets(batch.targets.begin(), batch.targets.end());
  if (!targets.empty() && !model.data.target_scale.empty())
    targets[0] = RP_TRY(unscaled_target(dataset, rows, batch.targets[0].shape));
  if (!targets.empty() || !labels.input) return targets;
  // A language model may take its labels from its input.
  Tensor& ids = targets.emplace_back(batch.data[*labels.input]);
  if (dataset.layout().sequences) read_padded(dataset, TokenRole::kLabels, rows, ids.shape().back(), ids);
  return targets;
}

// Copies an array of `shape` to the start of each axis of one that is at least as large.
void copy_padded(const std::byte* from, ShapeView shape, std::byte* to, ShapeView room, size_t element) {
  if (std::ranges::equal(shape.subspan(1), room.subspan(1))) {
    std::copy_n(from, static_cast<size_t>(element_count(shape)) * element, to);
    return;
  }
  const size_t from_stride = static_cast<size_t>(element_count(shape.subspan(1))) * element;
  const size_t to_stride = static_cast<size_t>(element_count(room.subspan(1))) * element;
  for (size_t i = 0; i < static_cast<size_t>(shape[0]); ++i)
    copy_padded(from + i * from_stride, shape.subspan(1), to + i * to_stride, room.subspan(1), element);
}

// Collects each batch's outputs and targets, and then joins them.
class OutputCollector {
 public:
  explicit OutputCollector(const Model& model) : model_(model), is_kept_(outputs_over_examples(model)) {}

  Status plan(Trainer& planner, std::span<const std::shared_ptr<const Dataset>> datasets) {
    if (kept_outputs() == 0)
      return invalid("custom metrics need an output whose first axis is the batch, and the model has none");
    for (const std::shared_ptr<const Dataset>& dataset : datasets) {
      if (dataset->size() == 0) continue;
      const ScoringPlan plan = RP_TRY(plan_scoring(planner, *dataset));
      for (int64_t first = 0; first < dataset->size(); first += plan.batch_size)
        parts_.push_back({dataset.get(), plan, first, examples_});
      examples_ += dataset->size();
    }
    results_.resize(parts_.size());
    return parts_.empty() ? invalid("the evaluation data has no examples") : Status();
  }

  size_t parts() const { return parts_.size(); }

  /// Different threads may take different parts.
  Status collect(Trainer& trainer, size_t ordinal) {
    const ScoredPart& part = parts_[ordinal];
    trainer.seed(RandomKey().with("evaluation").with(ordinal));
    BatchReader reader = RP_TRY(BatchReader::create(*part.dataset, model_, rows_at_once(model_, part.plan)));
    std::vector<int64_t> order(
        static_cast<size_t>(std::min(part.plan.batch_size, part.dataset->size() - part.first)));
    std::iota(order.begin(), order.end(), part.first);
    for (const std::span<const int64_t> real : cut_into_batches(model_, *part.dataset, part.plan, order)) {
      const std::vector<int64_t> rows = filled_batch(real, batch_range(model_).smallest);
      ScoredBatch batch{.rows = std::ssize(rows),
                        .columns = RP_TRY(columns_of(trainer, reader, *part.dataset, rows))};
      for (const int64_t row : real) batch.positions.push_back(part.offset + row);
      // No example takes less than these do, so too much data is refused at its first batch.
      double bytes = 0;
      for (const Tensor& column : batch.columns) bytes += static_cast<double>(column.bytes().size());
      RP_TRY(check_input_bytes(bytes / static_cast<double>(batch.rows) * static_cast<double>(examples_)));
      results_[ordinal].push_back(std::move(batch));
    }
    return {};
  }

  Result<MetricInputs> join_batches() {
    std::vector<ScoredBatch> batches;
    for (std::vector<ScoredBatch>& part : results_) std::ranges::move(part, std::back_inserter(batches));
    std::vector<Shape> rooms;
    double bytes = 0;
    for (const Tensor& column : batches[0].columns) {
      rooms.push_back(RP_TRY(room_for_example(batches, rooms.size())));
      bytes += static_cast<double>(RP_TRY(checked_element_count(rooms.back()))) *
               static_cast<double>(size_of(column.dtype()));
    }
    RP_TRY(check_input_bytes(bytes * static_cast<double>(examples_)));
    MetricInputs inputs{.outputs = std::vector<std::optional<Tensor>>(is_kept_.size())};
    size_t column = 0;
    for (size_t i = 0; i < is_kept_.size(); ++i) {
      if (!is_kept_[i]) continue;
      inputs.outputs[i] = RP_TRY(joined(batches, column, rooms[column]));
      ++column;
    }
    for (; column < rooms.size(); ++column)
      inputs.targets.push_back(RP_TRY(joined(batches, column, rooms[column])));
    return inputs;
  }

 private:
  size_t kept_outputs() const {
    return static_cast<size_t>(std::count(is_kept_.begin(), is_kept_.end(), true));
  }

  Result<std::vector<Tensor>> columns_of(Trainer& trainer, BatchReader& reader, const Dataset& dataset,
                                         std::span<const int64_t> rows) const {
    const BatchView batch = RP_TRY(reader.read(rows));
    std::vector<Tensor> outputs = RP_TRY(trainer.evaluate(batch)).outputs;
    RP_CHECK(outputs.size() == is_kept_.size());
    std::vector<Tensor> columns;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!is_kept_[i]) continue;
      if (outputs[i].shape()[0] % std::ssize(rows) != 0)
        return invalid("the model's output of shape ", outputs[i].shape(), " has no part for each example");
      if (i == reader.labels().output && !model_.data.target_scale.empty())
        outputs[i] = RP_TRY(in_own_units(outputs[i], model_.data.target_scale));
      columns.push_back(std::move(outputs[i]));
    }
    for (Tensor& target : RP_TRY(targets_in(batch, model_, reader.labels(), dataset, rows)))
      columns.push_back(std::move(target));
    return columns;
  }

  // The greatest size of each axis.
  static Result<Shape> room_for_example(const std::vector<ScoredBatch>& batches, size_t column) {
    Shape room = batches[0].shape_of_example(column);
    for (const ScoredBatch& batch : batches) {
      if (batch.columns.size() != batches[0].columns.size() ||
          batch.columns[column].dtype() != batches[0].columns[column].dtype() ||
          batch.columns[column].shape().size() != room.size())
        return invalid("custom metrics need the same kind of target in all the evaluation data");
      std::ranges::transform(room, batch.shape_of_example(column), room.begin(), std::ranges::max);
    }
    return room;
  }

  void fill_with_padding(Tensor& target, size_t index) const {
    const double padding =
        is_floating(target.dtype()) ? NAN : static_cast<double>(labels_of(model_, {}, index).ignored);
    const size_t element = size_of(target.dtype());
    std::byte* first = target.bytes().data();
    convert_elements(&padding, DType::kFloat64, first, target.dtype(), 1);
    for (size_t at = element; at < target.bytes().size(); at += element)
      std::copy_n(first, element, first + at);
  }

  // It frees that column of the batches.
  Result<Tensor> joined(std::vector<ScoredBatch>& batches, size_t column, const Shape& room) const {
    Shape shape = room;
    shape[0] *= examples_;
    RP_TRY(checked_element_count(shape).within("for the custom metrics, all examples together"));
    Tensor whole(batches[0].columns[column].dtype(), std::move(shape));
    const auto is_short = [&](const ScoredBatch& batch) { return batch.shape_of_example(column) != room; };
    if (column >= kept_outputs() && std::ranges::any_of(batches, is_short))
      fill_with_padding(whole, column - kept_outputs());
    const size_t each = whole.bytes().size() / static_cast<size_t>(examples_);
    for (ScoredBatch& batch : batches) {
      const Shape example = batch.shape_of_example(column);
      const Tensor piece = std::exchange(batch.columns[column], {});
      for (const std::byte* from = piece.bytes().data(); const int64_t position : batch.positions) {
        copy_padded(from, example, whole.bytes().data() + static_cast<size_t>(position) * each, room,
                    size_of(whole.dtype()));
        from += piece.bytes().size() / static_cast<size_t>(batch.rows);
      }
    }
    return whole;
  }

  const Model& model_;
  std::vector<bool> is_kept_;  // for each output
  std::vector<ScoredPart> parts_;
  int64_t examples_ = 0;
  std::vector<std::vector<ScoredBatch>> results_;  // of each part
};

}  // namespace

Status check_custom_metrics(const Job& job, const CustomMetrics& metrics, bool has_evaluation_data) {
  if (job.evaluation.metrics.empty()) return {};
  const std::string& name = job.evaluation.metrics[0];
  if (!metrics) return missing_custom_metric(job, name);
  if (has_evaluation_data) return {};
  return invalid("the metric ", quote(name), " has nothing to score: the job has no evaluation.data");
}

ForEachPart parts_in_turn(Trainer& trainer, std::function<bool()> cancelled) {
  return [&trainer, cancelled = std::move(cancelled)](size_t count, const auto& work) -> Status {
    for (size_t part = 0; part < count; ++part) {
      if (cancelled && cancelled()) return Error{ErrorKind::kCancelled, "interrupted"};
      RP_TRY(work(trainer, part));
    }
    return {};
  };
}

Result<CustomScores> score_by_custom_metrics(const Job& job, const CustomMetrics& metrics, Trainer& planner,
                                             std::span<const std::shared_ptr<const Dataset>> datasets,
                                             const ForEachPart& for_each_part) {
  const std::vector<std::string>& names = job.evaluation.metrics;
  if (names.empty()) return CustomScores();
  RP_TRY(check_custom_metrics(job, metrics, !datasets.empty()));
  OutputCollector collector(planner.model());
  RP_TRY(collector.plan(planner, datasets));
  RP_TRY(for_each_part(collector.parts(),
                       [&](Trainer& trainer, size_t part) { return collector.collect(trainer, part); }));
  MetricInputs inputs = RP_TRY(collector.join_batches());
  const std::vector<double> values = RP_TRY(metrics(planner.model(), std::move(inputs)));
  RP_CHECK(values.size() == names.size());
  CustomScores scores;
  for (const double value : values)
    scores.emplace_back(names[scores.size()], std::isfinite(value) ? value : double{NAN});
  return scores;
}

}  // namespace redpoll

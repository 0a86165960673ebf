#include "device/scoring.h"

#include <algorithm>
#include <numeric>

#include "data/batches.h"
#include "data/fit.h"

namespace redpoll {
namespace {

// Large enough to fill the kernels' tiles, and small enough that activations stay in the cache.
constexpr int64_t kPreferredBatch = 32;

struct BatchRange {
  int64_t smallest = 1;
  int64_t largest = kMaxElements;
};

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

Tensor best_classes(const Tensor& output, size_t axis) {
  const Tensor converted(output.view(), DType::kFloat32);
  const int64_t classes = output.shape()[axis];
  const int64_t inner = element_count(ShapeView(output.shape()).subspan(axis + 1));
  Tensor best(DType::kInt64, {output.size() / classes});
  const std::span<int64_t> chosen = best.as<int64_t>();
  const float* all_scores = converted.as<float>().data();
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    const float* scores = all_scores + i / inner * classes * inner + i % inner;  // [outer, classes, inner]
    int64_t& choice = chosen[static_cast<size_t>(i)];
    for (int64_t candidate = 1; candidate < classes; ++candidate) {
      if (scores[candidate * inner] > scores[choice * inner]) choice = candidate;
    }
  }
  return best;
}

// A model gives either a score for each class, or the class itself.
std::optional<Tensor> predicted_classes(const Tensor& output, const TensorView& labels) {
  if (is_floating(labels.dtype)) return std::nullopt;
  if (is_floating(output.dtype())) {
    const std::optional<size_t> axis = class_axis(output.shape(), labels.shape);
    if (axis) return best_classes(output, *axis);
  } else if (output.size() == labels.size()) {
    return Tensor(output.view(), DType::kInt64);
  }
  return std::nullopt;
}

void count_correct(const Evaluation& evaluation, const BatchView& batch, int64_t real_rows, Score& score) {
  if (evaluation.outputs.empty() || batch.targets.empty()) return;
  const TensorView& target = batch.targets[0];
  const std::optional<Tensor> predicted = predicted_classes(evaluation.outputs[0], target);
  if (!predicted) return;
  const Tensor converted(target, DType::kInt64);
  const std::span<const int64_t> labels = converted.as<int64_t>();
  const std::span<const int64_t> guesses = predicted->as<int64_t>();
  for (size_t i = 0; i < static_cast<size_t>(target.size() / target.shape[0] * real_rows); ++i) {
    if (labels[i] == kIgnoredLabel) continue;
    ++score.labels;
    if (labels[i] == guesses[i]) ++score.correct;
  }
}

// The loss of one example, from a batch of nothing else.
Result<float> loss_of_row(Trainer& trainer, BatchReader& reader, int64_t row, int64_t batch_size) {
  const std::vector<int64_t> rows(static_cast<size_t>(batch_size), row);
  const BatchView batch = RP_TRY(reader.read(rows));
  return RP_TRY(trainer.evaluate(batch)).loss;
}

}  // namespace

std::optional<double> Score::accuracy() const {
  if (labels == 0) return std::nullopt;
  return static_cast<double>(correct) / static_cast<double>(labels);
}

Score& Score::operator+=(const Score& other) {
  examples += other.examples;
  loss_sum += other.loss_sum;
  labels += other.labels;
  correct += other.correct;
  return *this;
}

int64_t scoring_batch_size(const Model& model) {
  const BatchRange range = batch_range(model);
  return std::max(range.smallest, std::min(kPreferredBatch, range.largest));
}

Result<Score> score_examples(Trainer& trainer, const Dataset& dataset, int64_t first, int64_t count) {
  const int64_t batch_size = scoring_batch_size(trainer.model());
  const int64_t smallest = batch_range(trainer.model()).smallest;
  BatchReader reader = RP_TRY(BatchReader::create(dataset, trainer.model(), batch_size));
  Score score{.examples = count};
  std::vector<int64_t> rows;
  for (int64_t start = first; start < first + count; start += batch_size) {
    const int64_t real = std::min(batch_size, first + count - start);
    rows.resize(static_cast<size_t>(real));
    std::iota(rows.begin(), rows.end(), start);
    // A batch that is too short for the model is filled with its first row, whose loss is taken out again.
    const int64_t padding = std::max<int64_t>(0, smallest - real);
    rows.insert(rows.end(), static_cast<size_t>(padding), start);

    const BatchView batch = RP_TRY(reader.read(rows));
    const Evaluation evaluation = RP_TRY(trainer.evaluate(batch));
    count_correct(evaluation, batch, real, score);
    score.loss_sum += evaluation.loss * static_cast<double>(rows.size());
    if (padding > 0) {
      score.loss_sum -= RP_TRY(loss_of_row(trainer, reader, start, smallest)) * static_cast<double>(padding);
    }
  }
  return score;
}

Status check_examples_by_trial(Trainer& trainer, const Dataset& dataset) {
  const Model& model = trainer.model();
  RP_TRY(check_examples(dataset, model));
  const std::vector<BatchInput> targets = target_inputs(model);
  if (class_count(model) || targets.empty() || is_floating(targets[0].input->spec.dtype)) return {};

  const size_t column = dataset.layout().data_count;
  const Tensor all = RP_TRY(read_column(dataset, column, DType::kInt64));
  const std::span<const int64_t> labels = all.as<int64_t>();
  if (labels.empty()) return {};
  const int64_t batch_size = scoring_batch_size(model);
  BatchReader reader = RP_TRY(BatchReader::create(dataset, model, batch_size));
  const auto ignored_as_zero = [](int64_t label) { return label == kIgnoredLabel ? 0 : label; };
  for (const auto extreme : {std::ranges::min_element(labels, {}, ignored_as_zero),
                             std::ranges::max_element(labels, {}, ignored_as_zero)}) {
    const int64_t row = (extreme - labels.begin()) / (all.size() / dataset.size());
    RP_TRY(loss_of_row(trainer, reader, row, batch_size)
               .within(dataset.locate(column, row), ": the model refuses the example with label ", *extreme));
  }
  return {};
}

}  // namespace redpoll

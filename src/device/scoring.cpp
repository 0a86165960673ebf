#include "device/scoring.h"

#include <algorithm>
#include <numeric>

#include "data/batches.h"

namespace redpoll {
namespace {

// Large enough to fill the kernels' tiles, and small enough that activations stay in the cache.
constexpr int64_t kPreferredBatch = 32;

Tensor best_classes(TensorView output, size_t axis) {
  const Tensor converted(output, DType::kFloat32);
  const int64_t classes = output.shape[axis];
  const int64_t inner = element_count(output.shape.subspan(axis + 1));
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

Tensor above(TensorView values, float threshold) {
  const Tensor converted(values, DType::kFloat32);
  Tensor answers(DType::kInt64, {values.size()});
  std::ranges::transform(converted.as<float>(), answers.as<int64_t>().begin(),
                         [=](float value) { return value > threshold ? 1 : 0; });
  return answers;
}

// The model's answers and the right ones, as classes.
std::pair<Tensor, Tensor> answers_of(const Labels& labels, TensorView output, TensorView target) {
  switch (labels.kind) {
    case LabelKind::kClass: return {best_classes(output, labels.axis), Tensor(target, DType::kInt64)};
    case LabelKind::kProbabilities:
      return {best_classes(output, labels.axis), best_classes(target, labels.axis)};
    case LabelKind::kYesOrNo: return {above(output, 0), above(target, 0.5F)};
    default: return {Tensor(output, DType::kInt64), Tensor(target, DType::kInt64)};
  }
}

void count_correct(const Labels& labels, const Evaluation& evaluation, const BatchView& batch,
                   int64_t real_rows, Score& score) {
  if (labels.kind == LabelKind::kUnknown || labels.output >= evaluation.outputs.size()) return;
  const TensorView output = evaluation.outputs[labels.output].view();
  const bool by_class = labels.kind == LabelKind::kClass || labels.kind == LabelKind::kProbabilities;
  if (by_class && (labels.axis >= output.shape.size() || output.size() == 0)) return;
  const auto [guessed, right] = answers_of(labels, output, batch.targets[0]);
  if (guessed.size() != right.size()) return;
  const std::span<const int64_t> guesses = guessed.as<int64_t>();
  const std::span<const int64_t> truths = right.as<int64_t>();
  for (size_t i = 0; i < static_cast<size_t>(right.size() / batch.targets[0].shape[0] * real_rows); ++i) {
    if (truths[i] == labels.ignored || truths[i] < 0) continue;
    ++score.labels;
    if (truths[i] == guesses[i]) ++score.correct;
  }
}

// The mean loss times what it is a mean over. A mean over nothing is NaN, and adds nothing.
double summed_loss(const Labels& labels, const Evaluation& evaluation, const BatchView& batch, int64_t rows) {
  const int64_t weight = loss_weight(labels, batch.targets, rows);
  return weight == 0 ? 0 : evaluation.loss * static_cast<double>(weight);
}

}  // namespace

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
    count_correct(reader.labels(), evaluation, batch, real, score);
    score.loss_weight += loss_weight(reader.labels(), batch.targets, real);
    score.loss_sum += summed_loss(reader.labels(), evaluation, batch, real + padding);
    if (padding > 0) {
      rows.assign(rows.size(), start);
      const BatchView alone = RP_TRY(reader.read(rows));
      score.loss_sum -= summed_loss(reader.labels(), RP_TRY(trainer.evaluate(alone)), alone, padding);
    }
  }
  return score;
}

Result<Score> score_evaluation_batch(Trainer& trainer, const Dataset& dataset, int64_t first,
                                     uint64_t ordinal) {
  // A model may draw random numbers even in evaluation.
  trainer.seed(RandomKey().with("evaluation").with(ordinal));
  const int64_t count = std::min(scoring_batch_size(trainer.model()), dataset.size() - first);
  return score_examples(trainer, dataset, first, count).within("evaluating on ", dataset.name());
}

}  // namespace redpoll

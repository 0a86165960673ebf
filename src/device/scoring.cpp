#include "device/scoring.h"

#include <algorithm>
#include <numeric>

#include "data/batches.h"
#include "device/metrics.h"

namespace redpoll {
namespace {

// Large enough to fill the kernels' tiles, and small enough that activations stay in the cache.
constexpr int64_t kPreferredBatch = 32;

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

Result<Score> score_examples(Trainer& trainer, const Dataset& dataset, int64_t first, int64_t count,
                             int64_t top_k) {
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
    compare_answers(reader.labels(), evaluation, batch, real, top_k, score);
    score.loss_weight += loss_weight(reader.labels(), batch.targets, real);
    if (predicts_tokens(reader.labels(), batch)) score.tokens = score.loss_weight;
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
                                     uint64_t ordinal, int64_t top_k) {
  // A model may draw random numbers even in evaluation.
  trainer.seed(RandomKey().with("evaluation").with(ordinal));
  const int64_t count = std::min(scoring_batch_size(trainer.model()), dataset.size() - first);
  return score_examples(trainer, dataset, first, count, top_k).within("evaluating on ", dataset.name());
}

Result<Score> score_held_out(Trainer& trainer, const Task& task, const BatchSource& source, int64_t top_k,
                             const std::function<bool()>& cancelled) {
  BatchStream stream(source, trainer.model(), {task.local.batching.batch_size, false}, task.transform);
  RP_TRY(stream.start(RandomKey()));
  Score score;
  for (uint64_t step = 0;; ++step) {
    if (cancelled && cancelled()) return Error{ErrorKind::kCancelled, "interrupted"};
    const RandomKey key = task.key().with("evaluation").with(step);
    const Dataset* batch = RP_TRY(stream.next_examples(key, false));
    if (batch == nullptr) break;
    trainer.seed(key);
    score += RP_TRY(score_examples(trainer, *batch, 0, batch->size(), top_k));
  }
  score.count_pairs();
  return score;
}

}  // namespace redpoll

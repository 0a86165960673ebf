// How well a model did on some examples.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/tree.h"
#include "device/update/breakdown.h"

namespace redpoll {

constexpr int64_t kDefaultTopK = 5;

/// Sums, so that scores of parts add up to the score of the whole. Those that do not suit the task stay 0.
struct Score {
  int64_t examples = 0;
  int64_t loss_weight = 0;  // what the loss is a mean over: examples, or the labels that are not ignored
  double loss_sum = 0;
  int64_t labels = 0;  // that were compared with a predicted class; none if the model is no classifier
  int64_t correct = 0;
  int64_t top_k_labels = 0;  // the same two, where there are more than k classes
  int64_t top_k_correct = 0;
  int64_t tokens = 0;  // `loss_weight`, if the loss is a language model's
  int64_t values = 0;  // that a regression predicted
  double absolute_error_sum = 0;
  double pairs = 0;          // of a positive and a negative label
  double ordered_pairs = 0;  // in which the positive has the higher logit; a tie is half
  /// The logits of labels that are yet to be paired. They never leave the machine.
  std::vector<float> positives;
  std::vector<float> negatives;
  Breakdown breakdown;
  Averages condensed;  // all that `condense` keeps of the breakdown

  double loss() const { return loss_sum / static_cast<double>(loss_weight); }
  std::optional<double> accuracy() const;
  Averages averages() const { return breakdown.empty() ? condensed : breakdown.averages(); }
  /// Fails unless these could be the sums of real examples. Call it before adding a device's score.
  Status check() const;
  Score& operator+=(const Score& other);
  /// Turns the logits into pairs. Call it once all of a data set's parts are added.
  void count_pairs();
  /// Replaces the breakdown with its averages, so that a long history stays small however many classes there
  /// are. The score can then no longer be added to another.
  void condense();
};

/// The names under which the sums are sent and stored.
constexpr std::pair<const char*, int64_t Score::*> kScoreCounts[] = {{"examples", &Score::examples},
                                                                     {"loss_weight", &Score::loss_weight},
                                                                     {"labels", &Score::labels},
                                                                     {"correct", &Score::correct},
                                                                     {"top_k_labels", &Score::top_k_labels},
                                                                     {"top_k_correct", &Score::top_k_correct},
                                                                     {"tokens", &Score::tokens},
                                                                     {"values", &Score::values}};
constexpr std::pair<const char*, double Score::*> kScoreSums[] = {
    {"loss_sum", &Score::loss_sum},
    {"absolute_error_sum", &Score::absolute_error_sum},
    {"pairs", &Score::pairs},
    {"ordered_pairs", &Score::ordered_pairs}};

Tree tree_of(const Score& score);

}  // namespace redpoll

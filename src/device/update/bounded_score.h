// A private job has no evaluation tasks. A device scores each version before it trains on it, and three
// numbers follow its update's differences and vote, so that the same masks and the same noise cover them:
//
//   1, for having a score;  2 · loss / max_loss − 1;  2 · accuracy − 1, or the same of its capped error.
//
// A device without a score adds zeros. Each number is multiplied by `ScoreTerms::size`, and repeated if one
// copy would not fit the range of a masked and compressed upload.
#pragma once

#include "device/update/score.h"
#include "device/update/terms.h"
#include "device/update/update.h"

namespace redpoll {

/// The largest norm of those numbers, as a share of the clip norm. The noise must be 4.4% larger for them.
constexpr double kScoreShare = 0.3;

/// How many numbers a score adds to an update, and the most that their norm can be.
int64_t score_length(const ScoreTerms& terms);
double score_norm(const ScoreTerms& terms);

/// Sets `Update::score`; to nothing, if the score lacks what the terms ask for.
void set_score(Update& update, const Score& score, const ScoreTerms& terms);

/// Moves `Update::score` to the end of the differences, within its bounds whatever it holds.
void add_score(Update& update, const ScoreTerms& terms);

}  // namespace redpoll

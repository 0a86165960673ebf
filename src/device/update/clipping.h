// Bounding how far one update can move a sum.
#pragma once

#include <span>

#include "device/update/terms.h"
#include "device/update/update.h"

namespace redpoll {

/// Where the norm adapts, an update has one more number: plus this share of the norm if it was not clipped,
/// and minus if it was. The same noise covers it, at a cost of 3%.
constexpr double kVoteShare = 0.25;

double norm_of(std::span<const float> numbers);
double norm_of(std::span<const double> numbers);

/// Scales the differences down to at most this Euclidean norm, and says so in the update. They must be
/// finite.
void clip(Update& update, double limit);

/// Where the norm adapts: brings a clipped update to the scale of the first norm, and adds its vote.
void add_vote(Update& update, const UploadTerms& terms);

}  // namespace redpoll

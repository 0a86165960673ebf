// What a job asks a device to do with its update before it is sent.
#pragma once

#include <cstdint>
#include <string>

#include "base/options.h"
#include "device/update/blt.h"

namespace redpoll {

enum class Compression : uint8_t { kNone, kFloat16, kInt8, kInt4, kTopK };
constexpr auto choice_names(Compression) { return std::array{"none", "fp16", "int8", "int4", "topk"}; }

/// All that the unmasker is told of a job. A device seals these with its seed, so the server cannot tell the
/// two different things.
struct MaskingTerms {
  std::string job_id;
  std::string unmasker_key;  // in hexadecimal
  int64_t threshold = 0;     // the fewest tasks whose sum is released; 0 for no masking
  int64_t narrow = 0;        // how many numbers are summed modulo 2^ring_bits; see ring.h
  int64_t ring_bits = 64;
  int64_t wide = 0;         // how many follow them, modulo 2^64
  int64_t deviation = 0;    // of the noise that the unmasker adds to the narrow ones; 0 for none
  int64_t tree_height = 0;  // of that noise's tree aggregation
  Blt blt;                  // of that noise, in place of a tree
  /// The most that one update moves the narrow numbers, which a device checks before it seals it. With it,
  /// the unmasker knows what its noise is worth, and keeps each device to the `limits`. It is 0 where the
  /// unmasker adds no noise, and in jobs of formats 1 and 2.
  double sensitivity = 0;
  Participation limits;
  std::string pseudonym;  // of the seed's device; see `pseudonym_of`. It travels apart from the terms

  /// Whether a seed is sealed with more terms than release 0.1.0 knows.
  bool is_vouched() const { return sensitivity > 0; }
};

/// What a device scores besides its loss.
enum class ScoredMetric : uint8_t { kNone, kAccuracy, kError };
constexpr auto choice_names(ScoredMetric) { return std::array{"none", "accuracy", "mean_absolute_error"}; }

constexpr size_t kScoreNumbers = 3;

/// How each update of a private job carries its device's score; see bounded_score.h.
struct ScoreTerms {
  int64_t copies = 0;  // of each of its numbers; 0 if updates carry none
  double size = 0;     // the largest of one copy
  ScoredMetric metric = ScoredMetric::kNone;
  double max_loss = 0;
  double max_error = 0;

  bool is_on() const { return copies > 0; }
};

/// The wire has the same names; see docs/protocol.md.
struct UploadTerms {
  double clip_norm = 0;        // 0 for none
  double first_clip_norm = 0;  // with adaptive clipping, the scale at which sums are kept; else 0
  bool is_private = false;     // nothing may be sent that the noise does not cover
  int64_t weight_cap = 1;      // 1 where updates weigh the same
  Compression compression = Compression::kNone;
  double keep = 0;  // the share of the numbers that top-k sends
  double step = 0;  // the quantisation step that all devices share, if the job masks and compresses
  MaskingTerms masking;
  ScoreTerms scores;
  /// Whether integer buffers are among the masked numbers. In a job of format 1 they are not, and a device
  /// sends them as it got them.
  bool masks_counters = false;
  /// Under masking, the size that each parameter's change must stay below: a power of two, or 0 for the limit
  /// of `kDifferenceGrid`.
  double range = 0;
  /// Whether the masked float buffers and loss have all their digits, and not just one in fixed point.
  bool masks_digits = false;
  /// Whether a table may be sent as its changed rows. On the wire, this is the task's `sparse.uploads`.
  bool takes_rows = false;

  bool is_masked() const { return masking.threshold > 0; }
  bool is_plain() const { return clip_norm == 0 && compression == Compression::kNone && !is_masked(); }
};

}  // namespace redpoll

// What an operator's orders have made of a job, beside its present keys. It is stored in the job's row.
#pragma once

#include <optional>
#include <vector>

#include "host/job/job.h"

namespace redpoll {

struct Steering {
  struct EarlierTerms {
    int64_t end_task = 0;  // the tasks with a lower id were given out under this job
    Job job;
  };
  struct Rollback {
    int64_t version = 0;  // that it made,
    int64_t source = 0;   // with the weights of this one
  };

  std::optional<Job> pending;         // the job from the open round's end on
  std::vector<EarlierTerms> earlier;  // oldest first, for the tasks that may still be open
  std::vector<Rollback> rollbacks;    // oldest first
  Tree former_values;                 // a table: for each key that was changed, a list of what it has been

  /// How many rounds had closed at this version. A rollback makes a version without a round.
  int64_t rounds_at(int64_t version) const;
  /// The version whose weights this one has, if a rollback made it.
  std::optional<int64_t> source_of(int64_t version) const;
  /// The version that the latest rollback made; 0 if there was none.
  int64_t rolled_back_at() const { return rollbacks.empty() ? 0 : rollbacks.back().version; }
  bool has_changed(std::string_view key) const { return former_values.find(key) != nullptr; }
  bool has_had(std::string_view key, const Tree& value) const;
  void note_former_value(std::string_view key, const Tree& value);
};

/// Null for a job that was never steered.
Tree tree_of(const Steering& steering);
/// `format` is the job's.
Result<Steering> steering_in(const Tree& tree, int64_t format);

}  // namespace redpoll

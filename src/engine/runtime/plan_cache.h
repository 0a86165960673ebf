// A trainer's cache of executables: one for each purpose and batch shape.
#pragma once

#include <list>

#include "engine/runtime/planning.h"

namespace redpoll::runtime {

class PlanCache {
 public:
  /// Both must outlive it.
  PlanCache(const Model& model, Workspace& workspace) : model_(model), workspace_(workspace) {}

  /// Checks the batch against the model, and compiles unless these shapes have been seen. The executable is
  /// valid until the next call.
  Result<Executable*> find(Purpose purpose, const BatchView& batch);
  /// Drops the training steps, for when the optimiser changes in a way that is compiled in.
  void forget_steps();
  void forget_all() { entries_.clear(); }

 private:
  struct Entry {
    Purpose purpose;
    size_t data_count;
    graph::Types types;  // of the data, then the targets
    Executable executable;
  };

  Result<Entry> build(Purpose purpose, const BatchView& batch) const;

  const Model& model_;
  Workspace& workspace_;
  std::list<Entry> entries_;  // the most recently used first
};

}  // namespace redpoll::runtime

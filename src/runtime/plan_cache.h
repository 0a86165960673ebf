// A trainer's executables, one for each purpose and batch shape.
#pragma once

#include <list>

#include "runtime/executable.h"
#include "runtime/trainer.h"

namespace redpoll::runtime {

enum class Purpose : uint8_t { kStep, kGradients, kPredict, kEvaluate };

class PlanCache {
 public:
  /// Both must outlive it.
  PlanCache(const Model& model, Workspace& workspace);

  /// Checks the batch against the model, and compiles unless these shapes have been seen. The executable is
  /// valid until the next call.
  Result<Executable*> find(Purpose purpose, const BatchView& batch);
  /// For when the optimiser changes in a way that is compiled in.
  void forget_steps();

 private:
  struct Entry {
    Purpose purpose;
    std::vector<Shape> shapes;
    Executable executable;
  };

  Status check(Purpose purpose, const BatchView& batch) const;
  Result<Executable> build(Purpose purpose, const std::vector<Shape>& shapes) const;

  const Model& model_;
  Workspace& workspace_;
  std::vector<BatchInput> data_;
  std::vector<BatchInput> targets_;
  bool has_loss_;
  std::list<Entry> entries_;  // the most recently used first
};

}  // namespace redpoll::runtime

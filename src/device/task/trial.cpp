#include "device/task/trial.h"

#include <map>

#include "device/data/batches.h"
#include "device/data/fit.h"
#include "engine/lower/evaluation.h"

namespace redpoll {
namespace {

struct Suspect {
  const Dataset* dataset = nullptr;
  ValueInRow found;
};

Status try_example(Trainer& trainer, const Suspect& suspect) {
  const int64_t batch_size = batch_range(trainer.model()).smallest;
  BatchReader reader = RP_TRY(BatchReader::create(*suspect.dataset, trainer.model(), batch_size));
  const std::vector<int64_t> rows(static_cast<size_t>(batch_size), suspect.found.row);
  const BatchView batch = RP_TRY(reader.read(rows));
  if (lower::check_can_evaluate(trainer.model()).ok()) {
    RP_TRY(trainer.evaluate(batch));
  } else {
    RP_TRY(trainer.gradients(batch));
  }
  return {};
}

}  // namespace

Status check_examples_by_trial(Trainer& trainer, std::span<const std::shared_ptr<const Dataset>> datasets) {
  std::map<std::pair<size_t, double>, Suspect> suspects;  // by column, and -1 for least or 1 for greatest
  for (const std::shared_ptr<const Dataset>& dataset : datasets) {
    if (dataset->size() == 0) continue;
    const std::vector<Extremes> columns = RP_TRY(check_examples(*dataset, trainer.model()));
    for (size_t column = 0; column < columns.size(); ++column) {
      for (const auto& [sign, found] :
           {std::pair{-1.0, columns[column].least}, std::pair{1.0, columns[column].greatest}}) {
        if (!found) continue;
        Suspect& suspect = suspects[{column, sign}];
        if (suspect.dataset == nullptr || sign * found->value > sign * suspect.found.value)
          suspect = {dataset.get(), *found};
      }
    }
  }
  Status failure;
  for (const auto& [key, suspect] : suspects) {
    const Status status = try_example(trainer, suspect);
    if (status.ok()) continue;
    const Dataset& dataset = *suspect.dataset;
    const std::string location = dataset.locate(key.first, suspect.found.row);
    // A bad example may hold several extremes. The one to blame is the one that the engine names.
    if (status.error().message.find(text("the index ", suspect.found.value, ",")) != std::string::npos) {
      const char* noun = key.first < dataset.layout().data_count ? "value " : "label ";
      return status.error().within(location, ": ", noun, suspect.found.value, " is out of range");
    }
    if (failure.ok()) failure = status.error().within(location, ": the model refuses this example");
  }
  return failure;
}

}  // namespace redpoll

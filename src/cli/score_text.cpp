#include "cli/score_text.h"

#include "cli/job_client.h"

namespace redpoll {

void add_further_metrics(TableRows& rows, const Tree& metrics) {
  const auto shown = [](const Tree& value, std::string_view name) {
    const double number = value.number().value_or(0);
    return name.ends_with("accuracy") ? percent(number) : decimals(number, 4);
  };
  for (const std::string_view name : {"top_k_accuracy", "auc", "perplexity", "mean_absolute_error"}) {
    if (tree_at(metrics, name).number())
      rows.push_back({std::string(name), shown(tree_at(metrics, name), name)});
  }
  if (!tree_at(metrics, "device_loss").number()) return;
  const char* name = tree_at(metrics, "device_accuracy").number() ? "accuracy" : "loss";
  const Tree& spread = tree_at(metrics, text("device_", name, "_spread"));
  rows.push_back(
      {"on devices", text(name, " ", shown(tree_at(metrics, text("device_", name)), name), " over ",
                          counted(count_at(metrics, "scoring_devices"), "device"), "; 8 in 10 have ",
                          shown(tree_at(spread, "p10"), name), " to ", shown(tree_at(spread, "p90"), name))});
}

}  // namespace redpoll

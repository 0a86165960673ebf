#include "simulator/setup.h"

#include <algorithm>

#include "data/fit.h"
#include "device/trial.h"
#include "federation/job_setup.h"
#include "runtime/machine.h"

namespace redpoll {
namespace {

// The default for concurrency gives way to a small fleet. What the job says itself does not.
Status fit_rounds_to_fleet(Job& job, int64_t devices) {
  FederationSettings& federation = job.federation;
  for (const auto& [key, count] :
       {std::pair{"federation.concurrency", &federation.concurrency},
        std::pair{"federation.updates_per_round", &federation.updates_per_round}}) {
    if (*count > devices && job.has(key)) {
      return invalid(job.place_of(key), " is ", *count, ", but there ",
                     devices == 1 ? "is only 1 device" : text("are only ", devices, " devices"));
    }
    *count = std::min(*count, devices);
  }
  return {};
}

// Transforms the data sets as for evaluation, and checks them. One must have examples, and the first such is
// the model of a batch.
Status admit(Setup& setup, std::span<std::shared_ptr<const Dataset>> datasets, std::string_view role) {
  for (std::shared_ptr<const Dataset>& dataset : datasets)
    dataset = RP_TRY(as_evaluated(dataset, *setup.model, setup.transform));
  const auto filled = std::ranges::find_if(datasets, [](const auto& dataset) { return dataset->size() > 0; });
  if (filled == datasets.end()) return invalid("the ", role, " data has no examples");
  RP_TRY(check_examples_by_trial(setup.runner->trainer(), datasets));
  if (!setup.example) setup.example = RP_TRY(fit_layout(**filled, *setup.model));
  return {};
}

Status list_devices(Setup& setup, std::vector<DeviceData> devices) {
  std::vector<std::shared_ptr<const Dataset>> datasets;
  for (const DeviceData& device : devices) {
    datasets.push_back(device.dataset);
    setup.examples += device.dataset->size();
  }
  RP_TRY(admit(setup, datasets, "training"));
  setup.fleet = RP_TRY(listed_fleet(std::move(devices)));
  return {};
}

Result<LoadedData> split_data(Setup& setup, std::shared_ptr<const Dataset> given) {
  Job& job = setup.job;
  LoadedData data{std::move(given)};
  if (!data.dataset) data = RP_TRY(load_data({job.simulation.data, job.data}));
  std::shared_ptr<const Dataset> checked = data.dataset;
  RP_TRY(admit(setup, {&checked, 1}, "training"));
  setup.examples = data.dataset->size();
  if (data.format == "csv") setup.labels = data.labels;
  fit_fleet_to_data(job, setup.examples);
  setup.fleet = RP_TRY(split_fleet(job, data.dataset));
  return data;
}

Status measure_fleet(Setup& setup) {
  RP_TRY(fit_rounds_to_fleet(setup.job, setup.fleet.size));
  const Batching& batching = setup.local.batching;
  setup.sizes = device_sizes(setup.fleet);
  if (batch_count(setup.sizes.back(), batching) == 0) {
    return invalid("no device has ", what_a_task_needs(batching), ": the largest holds ", setup.sizes.back());
  }
  std::erase_if(setup.sizes, [&](int64_t size) { return batch_count(size, batching) == 0; });
  for (const int64_t size : setup.sizes) {
    if (std::optional<std::string> warning = short_batch_warning(batching, size)) {
      setup.warnings.push_back(std::move(*warning));
      break;
    }
  }
  return {};
}

Status load_evaluation(Setup& setup, InMemory& given, const LoadedData& training) {
  setup.evaluation = std::move(given.evaluation);
  if (!setup.evaluation.empty()) return admit(setup, setup.evaluation, "evaluation");
  if (setup.job.evaluation.data.empty()) return {};
  setup.evaluation = {RP_TRY(load_evaluation_data(setup.job, training, setup.runner->trainer())).dataset};
  if (!setup.example) setup.example = RP_TRY(fit_layout(*setup.evaluation[0], *setup.model));
  return {};
}

}  // namespace

std::vector<Shape> Setup::batch_of(int64_t rows) const {
  if (!example) return example_batch(*model, rows);
  std::vector<Shape> shapes = batch_shapes(*example, rows);
  // A step is described with the first form of the loss, whose targets follow from the data.
  if (!model->other_losses.empty()) shapes.resize(example->data_count);
  return shapes;
}

std::string what_a_task_needs(const Batching& batching) {
  if (batching.shortest_kept() == 1) return "a labelled example";
  return text("a whole batch of ", batching.shortest_kept(), " labelled examples");
}

Result<Setup> set_up(const Job& job, InMemory given, FleetNeed need) {
  if (job.has("evaluation.every") && job.evaluation.data.empty() && given.evaluation.empty() &&
      job.evaluation.devices == 0) {
    return invalid(job.place_of("evaluation.every"), " has no effect without evaluation.data");
  }
  const bool has_data = given.data || !given.devices.empty() || !job.simulation.data.empty();
  const auto is_of_fleet = [](const auto& origin) { return origin.first.starts_with("simulation."); };
  if (!has_data && (need == FleetNeed::kRequired || std::ranges::any_of(job.origins, is_of_fleet))) {
    return invalid(job.place_of("simulation.data"),
                   " is missing: name a data file, or \"fashion-mnist:train\"");
  }

  Setup setup{job, RP_TRY(active_instruction_set())};
  const std::string model_name = given.model ? "the model" : job.model;
  setup.model = RP_TRY(prepare_model(job, std::move(given.model)));
  setup.runner = RP_TRY(TaskRunner::create(setup.model).within(model_name));
  setup.layout = setup.runner->layout();
  setup.local = RP_TRY(local_training(job, *setup.model));
  setup.transform = transforms_of(job);

  LoadedData training;
  if (!given.devices.empty()) {
    RP_TRY(list_devices(setup, std::move(given.devices)));
  } else if (has_data) {
    training = RP_TRY(split_data(setup, std::move(given.data)));
  }
  if (has_data) RP_TRY(measure_fleet(setup));
  RP_TRY(load_evaluation(setup, given, training));

  int64_t rows = setup.local.batching.batch_size;
  if (has_data) rows = std::min(rows, setup.sizes.back());
  RP_TRY(describe_step(*setup.model, setup.local.optimizer, setup.batch_of(rows)).within(model_name));
  return setup;
}

}  // namespace redpoll

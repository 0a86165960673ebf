#include "host/simulator/setup.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "device/data/fit.h"
#include "device/data/images/image.h"
#include "device/data/images/pixels.h"
#include "device/data/texts/sequences.h"
#include "device/formats/crc32.h"
#include "device/task/trial.h"
#include "engine/runtime/machine.h"
#include "host/job/job_rules.h"
#include "host/readers/tables/table.h"
#include "host/setup/data_cache.h"
#include "host/setup/job_data.h"
#include "host/setup/job_setup.h"
#include "host/setup/redraw.h"
#include "host/simulator/devices/faults.h"

namespace redpoll {
namespace {

// Lowers the default concurrency to the size of a small fleet. A value that the job states is an error
// instead.
Status fit_rounds_to_fleet(Job& job, int64_t devices) {
  const std::string few =
      devices == 1 ? "there is only 1 device" : text("there are only ", devices, " devices");
  for (const auto& [key, count] : {std::pair{"federation.concurrency", job.federation.concurrency},
                                   {"federation.updates_per_round", job.federation.updates_per_round}}) {
    if (count > devices && job.has(key)) return invalid(job.location_of(key), " is ", count, ", but ", few);
  }
  if (job.federation.concurrency <= devices) return {};
  Result<Job> fitted = with_default_concurrency(job, devices);
  if (!fitted.ok()) return invalid(fitted.error().message, "; ", few);
  job = std::move(*fitted);
  return {};
}

// Memory follows the longest text, and time the usual one. Under privacy neither may depend on the data.
void measure_texts(Setup& setup, std::span<const std::shared_ptr<const Dataset>> datasets) {
  constexpr double kAssumedLength = 64;
  const bool is_private = setup.job.privacy.is_on;
  int64_t longest = is_private ? setup.example->sequences->max_length : 1;
  double total = 0;
  double count = 0;
  for (const std::shared_ptr<const Dataset>& dataset : datasets) {
    for (int64_t row = 0; !is_private && dataset->layout().sequences && row < dataset->size();
         ++row, ++count) {
      const int64_t length = batch_length(*dataset, TokenRole::kIds, {&row, 1});
      longest = std::max(longest, length);
      total += static_cast<double>(length);
    }
  }
  for (ColumnSpec& column : setup.example->columns) {
    if (column.tokens && !column.shape.empty()) column.shape = {longest};
  }
  setup.usual_length =
      std::min(1.0, (count > 0 ? total / count : kAssumedLength) / static_cast<double>(longest));
}

// Transforms the data sets as for evaluation, and checks them. At least one must have examples, and the
// first such gives `Setup::example`.
Status check_datasets(Setup& setup, std::span<std::shared_ptr<const Dataset>> datasets,
                      std::string_view role) {
  for (std::shared_ptr<const Dataset>& dataset : datasets)
    dataset = RP_TRY(as_evaluated(dataset, *setup.model, setup.transform));
  const auto filled = std::ranges::find_if(datasets, [](const auto& dataset) { return dataset->size() > 0; });
  if (filled == datasets.end()) return invalid("the ", role, " data has no examples");
  RP_TRY(check_examples_by_trial(setup.runner->trainer(), datasets));
  if (setup.example) return {};
  setup.example = RP_TRY(fit_layout(**filled, *setup.model));
  if (setup.example->sequences) measure_texts(setup, datasets);
  return {};
}

// Marks which of the arrays of bytes that are given in memory are pixels, alike in all the training data.
// Unless the job is private, the model is replaced by one that remembers them, and the size of the images.
Status settle_pixels(Setup& setup, InMemory& given) {
  std::vector<std::shared_ptr<const Dataset>*> training;
  for (DeviceData& device : given.devices) training.push_back(&device.dataset);
  if (given.data) training.push_back(&given.data);
  if (training.empty()) return {};

  if (!is_described_publicly(setup.job)) {
    const std::shared_ptr<const Dataset>& largest =
        *std::ranges::max(training, {}, [](const auto* dataset) { return (*dataset)->size(); });
    const std::vector<bool> pixels =
        RP_TRY(find_pixels(*largest, setup.model.get(), setup.model->data.pixels, true));
    if (!pixels.empty()) {
      auto described = std::make_shared<Model>(*setup.model);
      described->data.pixels = pixels;
      if (const auto size = image_size_of(with_pixels(largest, pixels)->layout().columns[0]))
        described->data.image = size;
      setup.model = std::move(described);
    }
  }
  for (std::shared_ptr<const Dataset>* dataset : training)
    *dataset = RP_TRY(with_pixels_of(*setup.model, *dataset));
  return {};
}

// The evaluation data follows the model.
Status mark_evaluation_pixels(const Model& model, InMemory& given) {
  for (std::shared_ptr<const Dataset>& dataset : given.evaluation)
    dataset = RP_TRY(with_pixels_of(model, dataset));
  return {};
}

DataOrigin training_origin(const Job& job, const InMemory& given) {
  return {given.table ? "data" : job.simulation.data, given.table, given.cache};
}

DataOrigin evaluation_origin(const Job& job, const InMemory& given) {
  return {given.evaluation_table ? "evaluation_data" : job.evaluation.data, given.evaluation_table,
          given.cache};
}

bool is_by_device(const std::shared_ptr<const TypedTable>& table) { return table && !table->devices.empty(); }

bool has_own_evaluation(const InMemory& given) {
  return !given.evaluation_ids.empty() || is_by_device(given.evaluation_table);
}

// Whether evaluation data that is given in memory is the devices' own, or holds the training examples.
Result<bool> evaluates_on_private_data(const InMemory& given) {
  if (has_own_evaluation(given)) return true;
  if (given.table && given.evaluation_table) return have_same_rows(*given.table, *given.evaluation_table);
  if (!given.data || given.evaluation.size() != 1 || given.evaluation[0]->size() != given.data->size())
    return false;
  if (given.data->layout().sequences && given.evaluation[0]->layout().sequences) {
    return std::ranges::all_of(first_rows(given.data->size()), [&](int64_t row) {
      return std::ranges::equal(given.data->sequence(row).ids, given.evaluation[0]->sequence(row).ids);
    });
  }
  return RP_TRY(read_column(*given.data, 0, DType::kFloat32)) ==
         RP_TRY(read_column(*given.evaluation[0], 0, DType::kFloat32));
}

// The model is described before the training data is opened, and learns only its columns' names from that.
Result<LoadedData> describe_private_model(Setup& setup, InMemory& given) {
  const Job& job = setup.job;
  RP_TRY(mark_evaluation_pixels(*setup.model, given));
  RP_TRY(RP_TRY(evaluates_on_private_data(given))
             ? describe_publicly(job, {job.evaluation.data}, {}, setup.model)
             : describe_publicly(job, evaluation_origin(job, given), given.evaluation, setup.model));
  const int64_t named = std::ssize(setup.model->data.classes);
  if (named > 0 && named < labels_of(*setup.model).classes && !job.has("data.classes")) {
    setup.warnings.push_back(text("the model has more outputs than the ", named,
                                  " classes that are known without the training data. Examples of other "
                                  "classes are left out; data.classes can list them all"));
  }
  const DataOrigin training = training_origin(job, given);
  if (!setup.sources.empty() || training.source.empty()) return LoadedData{std::move(given.data)};
  LoadedData data = RP_TRY(load_private_data(job, training, setup.model));
  setup.sources = {data.dataset};
  // Without the column's name, which would be private data if a device's row was taken for a header.
  if (data.is_table()) setup.labels = data.labels.substr(0, data.labels.find(" ("));
  return data;
}

// The model learns from the first data that the job has how all of it is to be read.
Result<LoadedData> describe_model(Setup& setup, InMemory& given) {
  const Job& job = setup.job;
  RP_TRY(settle_pixels(setup, given));
  for (const DeviceData& device : given.devices) setup.sources.push_back(device.dataset);
  if (given.data) setup.sources.push_back(given.data);
  if (is_described_publicly(job)) return describe_private_model(setup, given);
  if (!setup.sources.empty()) {
    RP_TRY(standardize_for(job, setup.sources, setup.model));
    return LoadedData{std::move(given.data)};
  }
  if (!given.table && job.simulation.data.empty()) {
    if (!job.evaluation.data.empty())
      RP_TRY(adopt_data(job, {job.evaluation.data}, DataPart::kTest, setup.model));
    return LoadedData();
  }
  LoadedData data = RP_TRY(adopt_data(job, training_origin(job, given), DataPart::kTrain, setup.model));
  setup.sources = {data.dataset};
  if (data.is_table()) setup.labels = data.labels;
  if (data.dataset->layout().sequences)
    std::tie(setup.labels, setup.text_facts) = std::tie(data.labels, data.facts);
  setup.warnings = data.warnings;
  return data;
}

// A Poisson sample is drawn from all devices, but limits on participation must suit those that are available.
int64_t devices_for_privacy(const Setup& setup) {
  if (setup.job.privacy.sampling == Sampling::kPoisson) return setup.fleet.size;
  return std::max<int64_t>(
      1, std::llround(static_cast<double>(setup.fleet.size) * setup.profiles.traced_availability()));
}

void note_owners(Setup& setup, const Owners& owners, std::span<const DeviceData> devices) {
  uint32_t& checksum = setup.owners_checksum;
  checksum = crc32_of(std::as_bytes(std::span(owners.of_row)), checksum);
  for (const std::string& id : owners.ids) checksum = crc32_of(bytes_of(id + '\n'), checksum);
  for (const DeviceData& device : devices) checksum = crc32_of(bytes_of(device.id + '\n'), checksum);
}

Status form_fleet(Setup& setup, std::vector<DeviceData> listed, const LoadedData& data,
                  std::optional<Partition> partition) {
  Job& job = setup.job;
  if (partition && !listed.empty())
    return invalid("a partition divides one data set, but data has each user's examples already");
  std::vector<std::shared_ptr<const Dataset>> checked = setup.sources;
  // An app's transforms and executors may take examples that the model does not. Its tasks check their own.
  if (const Status fits = check_datasets(setup, checked, "training"); !setup.app) RP_TRY(fits);
  for (const std::shared_ptr<const Dataset>& source : setup.sources) {
    if (!job.privacy.is_on) setup.examples = setup.examples.value_or(0) + source->size();
  }
  note_owners(setup, data.owners, listed);
  const bool is_listed = !listed.empty();
  setup.fleet = holding_out(
      RP_TRY(is_listed ? listed_fleet(std::move(listed)) : split_fleet(job, data, std::move(partition))),
      job);
  std::ranges::copy(setup.fleet.warnings, std::back_inserter(setup.warnings));
  if (!is_listed && job.has("simulation.devices") && job.simulation.devices != setup.fleet.size) {
    setup.warnings.push_back(text("simulation.devices is ", job.simulation.devices, ", but the ",
                                  job.simulation.split == SplitKind::kGiven ? "partition" : "data",
                                  " has its own ", setup.fleet.size, ", which were used"));
  }
  setup.profiles = RP_TRY(Profiles::of(job));
  return {};
}

Status measure_fleet(Setup& setup) {
  RP_TRY(fit_rounds_to_fleet(setup.job, setup.fleet.size));
  const Batching& batching = setup.local.batching;
  setup.sizes = device_sizes(setup.fleet);
  const bool is_private = setup.job.privacy.is_on;
  if (batch_count(setup.sizes.back(), batching) == 0) {
    return invalid("no device has ", what_a_task_needs(batching),
                   is_private ? "" : text(": the largest holds ", setup.sizes.back()));
  }
  if (is_private) {
    setup.sizes = {setup.fleet.uniform ? setup.sizes.back() : batching.batch_size};
    return {};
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

// Devices that hold none of their examples out score on their own part of the evaluation data.
Status give_own_evaluation(Setup& setup, std::vector<DeviceData> parts) {
  if (setup.job.evaluation.devices == 0 || setup.fleet.size == 0 || setup.fleet.held_out_of) return {};
  if (parts.empty()) {
    return invalid(setup.job.location_of("simulation.held_out"),
                   " is 0, so evaluation.devices needs evaluation data that says whose each example is");
  }
  std::map<std::string, std::shared_ptr<const Dataset>> by_id;
  for (DeviceData& part : parts) by_id[std::move(part.id)] = std::move(part.dataset);
  setup.fleet.held_out_of = [by_id = std::move(by_id), id_of = setup.fleet.id_of](int64_t index) {
    const auto found = by_id.find(id_of(index));
    return found == by_id.end() ? nullptr : found->second;
  };
  return {};
}

Status load_evaluation(Setup& setup, InMemory& given) {
  const Job& job = setup.job;
  RP_TRY(mark_evaluation_pixels(*setup.model, given));
  std::vector<DeviceData> parts;
  for (size_t i = 0; i < given.evaluation_ids.size(); ++i)
    parts.push_back({given.evaluation_ids[i], given.evaluation[i]});
  note_owners(setup, {}, parts);
  setup.evaluation = std::move(given.evaluation);
  if (const DataOrigin origin = evaluation_origin(job, given);
      setup.evaluation.empty() && !origin.source.empty()) {
    const LoadedData data = RP_TRY(load_through(origin.cache, {.source = origin.source,
                                                               .options = job.data,
                                                               .part = DataPart::kTest,
                                                               .model = setup.model.get(),
                                                               .table = origin.table}));
    setup.evaluation = {data.dataset};
    parts = by_owner(data.dataset, data.owners);
    note_owners(setup, data.owners, {});
    setup.warnings.insert(setup.warnings.end(), data.warnings.begin(), data.warnings.end());
  }
  if (!setup.evaluation.empty()) RP_TRY(check_datasets(setup, setup.evaluation, "evaluation"));
  if (!setup.evaluation.empty() && !setup.layout.private_indices.empty() && job.evaluation.devices == 0) {
    setup.warnings.emplace_back(
        "the evaluation data is scored with private layers that never trained; set "
        "evaluation.devices to score each device with its own");
  }
  return give_own_evaluation(setup, std::move(parts));
}

void warn_of_kept_weights(Setup& setup) {
  if (!setup.job.redraw_weights) return;
  std::vector<std::string> kept = kept_by_redrawing(*setup.model);
  std::erase_if(kept, [](const std::string& name) { return name.starts_with(kAlgorithmPrefix); });
  if (!kept.empty())
    setup.warnings.push_back("redraw_weights kept the weights of no known kind of layer: " + some_of(kept));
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
  if (job.has("evaluation.every") && evaluation_origin(job, given).source.empty() &&
      given.evaluation.empty() && job.evaluation.devices == 0) {
    return invalid(job.location_of("evaluation.every"), " has no effect without evaluation.data");
  }
  if (job.statistics.is_on && (given.evaluation_table || !given.evaluation.empty()))
    return invalid("a job with [statistics] has no model to score, and takes no evaluation_data");
  const bool has_data = given.data || !given.devices.empty() || !training_origin(job, given).source.empty();
  // A private job for a server may state the size of its fleet, which its limits follow from.
  const auto is_of_fleet = [&](const auto& origin) {
    return origin.first.starts_with("simulation.") &&
           !(job.privacy.is_on && origin.first == "simulation.devices");
  };
  if (!has_data && (need == FleetNeed::kRequired || std::ranges::any_of(job.origins, is_of_fleet))) {
    return invalid(job.location_of("simulation.data"),
                   " is missing: name a data file, or \"fashion-mnist:train\"");
  }

  RP_TRY(check_strategy_is_given(job, given.strategy));
  std::string instruction_set = RP_TRY(active_instruction_set());
  Setup setup{.job = job,
              .instruction_set = std::move(instruction_set),
              .app = std::move(given.app),
              .strategy = given.strategy};
  const std::string model_name = given.model ? "the model" : job.model;
  setup.model = RP_TRY(prepare_model(job, std::move(given.model), given.strategy));
  if (has_own_evaluation(given) && !job.simulation.held_out) setup.job.simulation.held_out = 0;
  const LoadedData training = RP_TRY(describe_model(setup, given));
  setup.runner = RP_TRY(TaskRunner::create(setup.model).within(model_name));
  warn_of_kept_weights(setup);
  setup.layout = setup.runner->layout();
  setup.local = RP_TRY(local_training(job, *setup.model));
  setup.transform = RP_TRY(transforms_of(job, *setup.model));

  if (has_data) {
    if (is_by_device(given.table)) given.devices = by_owner(training.dataset, training.owners);
    RP_TRY(form_fleet(setup, std::move(given.devices), training, std::move(given.partition)));
    RP_TRY(measure_fleet(setup));
    RP_TRY(flip_faulty_labels(setup));
  }
  setup.aggregation = RP_TRY(plan_aggregation(setup.job, *setup.model, setup.layout,
                                              has_data ? devices_for_privacy(setup) : stated_devices(job)));
  if (has_data) setup.aggregation.population = job.federation.population.value_or(setup.fleet.size);
  if (job.privacy.noise == NoiseSource::kSeeded)
    setup.warnings.emplace_back(
        "the noise follows from the job's seed (privacy.noise), so the model has no privacy");
  RP_TRY(load_evaluation(setup, given));

  int64_t rows = setup.local.batching.batch_size;
  if (has_data) rows = std::min(rows, setup.sizes.back());
  RP_TRY(
      describe_step(*setup.model, corrected_optimizer(setup.local), setup.batch_of(rows)).within(model_name));
  return setup;
}

}  // namespace redpoll

// redpoll train
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <utility>

#include "cli/output/format.h"
#include "cli/output/score_text.h"
#include "cli/output/terminal.h"
#include "cli/shared.h"
#include "cli/usage.h"
#include "device/task/scoring.h"
#include "host/interop/model_io.h"
#include "host/job/baseline_job.h"
#include "host/job/model_hash.h"
#include "host/job/schedule.h"
#include "host/job/scores.h"
#include "host/setup/job_data.h"
#include "host/setup/job_setup.h"

namespace redpoll {
namespace {

struct TrainOptions {
  std::string model;
  std::string data;
  std::string label;
  std::string out;
  std::vector<std::string> overrides;
};

using Clock = std::chrono::steady_clock;

struct Training {
  std::vector<double> epoch_losses;
  int64_t steps = 0;
  double seconds = 0;
};

Status check_output(const std::string& path) {
  RP_TRY(save_format_of(path));
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return invalid(path, ": cannot write: it is a folder");
  const std::filesystem::path folder = std::filesystem::path(path).parent_path() / ".";
  if (::access(folder.c_str(), W_OK | X_OK) == 0) return {};
  return Error{ErrorKind::kIo, text(path, ": cannot write: ", std::generic_category().message(errno))};
}

Error diverged(const StepReport& last, std::string_view what) {
  return invalid("training diverged at step ", last.step + 1, ", in epoch ", last.epoch + 1, ": ", what,
                 " not finite, and nothing was saved. Lower local.learning_rate, or scale the data");
}

Result<Training> train(TaskRunner& runner, const Task& task, const LocalSettings& local,
                       const Dataset& dataset) {
  const InterruptWatch watch;
  Progress progress("step", task.local.step_count(dataset.size()));
  Training training;
  StepReport last;
  int64_t seen = 0;
  const auto on_step = [&](const StepReport& report) {
    if (training.epoch_losses.empty() || report.epoch != last.epoch) {
      training.epoch_losses.push_back(0);
      seen = 0;
    }
    double& mean = training.epoch_losses.back();
    seen += report.examples;
    mean += (report.loss - mean) * static_cast<double>(report.examples) / static_cast<double>(seen);
    last = report;
    if (progress.due(++training.steps)) {
      progress.show(training.steps, text("epoch ", report.epoch + 1, "  loss ", decimals(mean, 4)));
    }
  };

  // A count of steps takes more epochs than this if some batches have no label.
  const int64_t batches = std::max<int64_t>(1, batch_count(dataset.size(), task.local.batching));
  const int64_t epochs = local.steps ? (*local.steps - 1) / batches + 1 : local.epochs;
  const auto rate = [&](int64_t epoch) {
    return learning_rate_in(local, std::min(epoch, epochs - 1), epochs);
  };

  const Clock::time_point start = Clock::now();
  Update update;
  RP_TRY(runner.run(task, dataset,
                    {.cancelled = InterruptWatch::interrupted, .on_step = on_step, .learning_rate = rate},
                    update));
  if (update.examples == 0) return invalid(dataset.name(), ": every label is one that the loss ignores");
  training.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  if (!std::isfinite(update.loss)) return diverged(last, "the loss is");
  if (const std::optional<UpdateFault> fault = find_fault(update, runner.layout(), *task.weights);
      fault && fault->kind == FaultKind::kNotFinite)
    return diverged(last, "the weights are");
  return training;
}

Report report_of(const Training& training, int64_t examples, const std::optional<Score>& score,
                 const Model& model, const std::string& out) {
  const int64_t epochs = std::ssize(training.epoch_losses);
  const std::string hash = weights_sha256(model);
  const std::optional<double> accuracy = score ? score->accuracy() : std::nullopt;
  PrintedRows rows;
  if (accuracy) rows.push_back({"accuracy", percent(*accuracy)});
  rows.push_back({"loss", text(score ? decimals(score->loss(), 4) + " in evaluation, " : "",
                               decimals(training.epoch_losses.back(), 4), " in the last epoch")});
  const Tree::Table metrics = metrics_of(score, std::nullopt);
  add_further_metrics(rows, metrics);
  rows.push_back({"model_sha256", hash});
  rows.push_back({"saved as", out.empty() ? "nothing; --out FILE keeps the model" : out});
  Tree::Table json{{"examples", examples},
                   {"epochs", epochs},
                   {"steps", training.steps},
                   {"train_loss", training.epoch_losses.back()},
                   {"epoch_losses", training.epoch_losses},
                   {"accuracy", accuracy},
                   {"loss", score ? Tree(score->loss()) : Tree()},
                   {"model_sha256", hash},
                   {"seconds", training.seconds}};
  std::ranges::copy_if(metrics, std::back_inserter(json),
                       [](const auto& one) { return one.first != "accuracy" && one.first != "loss"; });
  return {std::move(json), text("Finished ", counted(epochs, "epoch"), " (", counted(training.steps, "step"),
                                ") in ", time_span(training.seconds), "\n", table(rows))};
}

// From a job file or a model, with the training data as `simulation.data`.
Result<Job> job_to_train(const TrainOptions& options) {
  const std::string extension = extension_of(options.model);
  const bool is_job_file = extension == ".toml" || extension == ".json";
  const std::initializer_list<std::string_view> read{
      "seed",  "loss",   "trainable",       "initial_weights", "redraw_weights",
      "data.", "local.", "evaluation.data", "evaluation.top_k"};
  Job job;
  if (is_job_file) {
    job = RP_TRY(load_job(options.model, options.overrides));
    for (const auto& entry : job.origins) {
      if (entry.second.overridden && entry.first != "model")
        RP_TRY(check_key_is_read(job, entry.first, read));
    }
    if (job.privacy.is_on) say("warning: this trains without [privacy], so the model is not private");
    job = RP_TRY(unfederated(job));
    if (!options.label.empty()) job.data.labels = {options.label};
  } else {
    job = RP_TRY(job_from_overrides(options.overrides, options.label, read));
    job.model = options.model;
  }
  if (!options.data.empty()) job.simulation.data = options.data;
  if (job.simulation.data.empty())
    return invalid("--data is required", is_job_file ? ", as the job has no simulation.data" : "");
  return job;
}

Result<Report> train_command(const TrainOptions& options) {
  const Job job = RP_TRY(job_to_train(options));
  if (!options.out.empty()) RP_TRY(check_output(options.out));
  std::shared_ptr<const Model> start = RP_TRY(prepare_model(job));
  const LoadedData data = RP_TRY(adopt_data(job, {job.simulation.data}, DataPart::kTrain, start));
  TaskRunner runner = RP_TRY(TaskRunner::create(start).within(job.model));
  const LocalTraining local = RP_TRY(local_training(job, *start));
  BatchTransform transform = RP_TRY(transforms_of(job, *start));
  const Task task{.seed = static_cast<uint64_t>(job.seed),
                  .device = "local",
                  .weights = std::make_shared<const NamedTensors>(weights_of(*start, runner.layout())),
                  .local = local,
                  .transform = std::move(transform)};
  RP_TRY(checked_examples(job, data.dataset, runner.trainer()));
  LoadedData held_out;
  if (!job.evaluation.data.empty()) held_out = RP_TRY(load_evaluation_data(job, runner.trainer()));

  say(text("Training ", introduce(*start), " on ", counted(data.dataset->size(), "example")));
  if (data.is_table()) say(text("The labels are ", data.labels, "."));
  for (const LoadedData* loaded : {&data, &std::as_const(held_out)}) {
    for (const std::string& warning : loaded->warnings) say("warning: " + warning);
  }
  if (const auto warning = short_batch_warning(task.local.batching, data.dataset->size()))
    say("warning: " + *warning);
  const Training training = RP_TRY(train(runner, task, job.local, *data.dataset));
  Model model = *start;
  RP_TRY(load_state_dict(model, runner.trainer().state_dict()));
  if (!options.out.empty()) RP_TRY(save_model(model, options.out));

  std::optional<Score> score;
  if (held_out.dataset) {
    score = RP_TRY(score_examples(runner.trainer(), *held_out.dataset, 0, held_out.dataset->size(),
                                  job.evaluation.top_k));
    score->count_pairs();
  }
  return report_of(training, data.dataset->size(), score, model, options.out);
}

}  // namespace

void declare_train(Command& redpoll) {
  Command command = redpoll.command("train", "Train a model on this machine alone",
                                    "train builtin:lenet --data fashion-mnist:train --out lenet.redpoll");
  TrainOptions& options = command.runs(train_command);
  command.required("MODEL", options.model,
                   "A model file, a built-in model such as builtin:lenet, or a job file");
  command.optional("--data DATA", options.data,
                   "A table, arrays, a folder of images, or fashion-mnist:train; by default the job's");
  command.label(options.label);
  command.optional("--out FILE", options.out,
                   "Save the model, as .redpoll, .pte, .exir, .safetensors or .ptd");
  command.overrides(options.overrides, "local.epochs=3");
}

}  // namespace redpoll

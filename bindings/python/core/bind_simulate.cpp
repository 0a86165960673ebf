// Jobs, and simulating them on the caller's arrays and tables.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <deque>
#include <exception>
#include <numeric>
#include <thread>

#include "array_dataset.h"
#include "bindings.h"
#include "device/data/transforms.h"
#include "device_adapters.h"
#include "device_call.h"
#include "encoded_examples.h"
#include "host/job/job.h"
#include "host/setup/job_setup.h"
#include "host/simulator/audit/audit.h"
#include "host/simulator/devices/components.h"
#include "host/simulator/experiments/sweep.h"
#include "host/simulator/output/run_folder.h"
#include "host/simulator/simulate.h"
#include "numpy_arrays.h"
#include "python_table.h"
#include "simulation_hooks.h"
#include "strategy.h"

namespace redpoll::python {
namespace {

using namespace nb::literals;
using Clock = std::chrono::steady_clock;

Job job_from_keys(const nb::dict& keys, const std::vector<nb::bytes>& overrides) {
  return or_raise(job_from_tree(tree_from(keys), {.overrides = to_strings(overrides)}));
}

/// JSON of what the job means: which tables are switched on, and the value of every key, defaults included.
nb::str settings_json(Job job) {
  Tree::Table settings{
      {"[privacy]", job.privacy.is_on}, {"[masking]", job.masking.is_on}, {"[flare]", job.serving.flare}};
  for (const Option& key : options_of(job)) settings.emplace_back(key.name, field_value(key.field));
  return to_str(to_json(settings));
}

/// A device's examples as an app would hold them, or none. The caller's arrays keep their types and shapes. A
/// file's columns get the model's, except that inputs of bytes stay bytes. Texts are no arrays.
Result<std::optional<Batch>> all_examples(const Dataset* dataset, const Model& model) {
  if (dataset == nullptr || dataset->size() == 0 || dataset->layout().sequences) return std::nullopt;
  const DataLayout& stored = dataset->layout();
  const DataLayout layout =
      stored.columns.back().array_name.empty() ? layout_to_transform(*dataset, model) : stored;
  const std::vector<Shape> shapes = batch_shapes(layout, dataset->size());
  std::vector<int64_t> rows(static_cast<size_t>(dataset->size()));
  std::iota(rows.begin(), rows.end(), int64_t{0});
  Batch examples;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const bool is_input = i < layout.data_count;
    const DType dtype =
        is_input && stored.columns[i].dtype == DType::kUInt8 ? DType::kUInt8 : layout.columns[i].dtype;
    RP_TRY(dataset->read(i, rows,
                         (is_input ? examples.inputs : examples.labels).emplace_back(dtype, shapes[i])));
  }
  return examples;
}

/// Runs a simulation without the GIL, and takes it back for signals, the callback and the app's components.
/// An exception from any of them cancels the run, which saves its last round, and is then thrown on.
class Supervisor {
 public:
  /// `app` is the package's `SimulatedApp`, `hooks` its `Hooks` and `metrics` its `Metrics`. Each may be
  /// None.
  Supervisor(nb::handle on_round, nb::handle app, nb::handle hooks, nb::handle metrics)
      : on_round_(on_round),
        hooks_(hooks),
        metrics_(metrics),
        app_(app),
        stop_(app.is_none() ? std::make_shared<sdk::AbortSignal>()
                            : nb::cast<SharedSignal>(app.attr("stop")).signal) {}

  Result<Simulation> run(const Job& job, SimulationOptions options) {
    return supervise(options, [&] { return simulate(job, std::move(options)); });
  }

  /// `on_run` may be None.
  Result<Sweep> run(const Grid& grid, SweepOptions options, nb::handle on_run) {
    if (!hooks_.is_none()) options.before_run = [this] { in_python([this] { hooks_.attr("renew")(); }); };
    if (!on_run.is_none()) {
      options.on_run = [this, on_run](const SweepRun& run) {
        in_python([&] { on_run(to_str(run.name), to_str(run.error)); });
      };
    }
    return supervise(options.shared, [&] { return sweep(grid, options); });
  }

  Result<Audit> run(const Job& job, SimulationOptions options, int64_t canaries) {
    return supervise(options, [&]() -> Result<Audit> {
      return run_audit(RP_TRY(set_up_audit(job, std::move(options.given), canaries)),
                       {.threads = options.threads, .cancelled = options.cancelled});
    });
  }

 private:
  /// Ties the options to Python, for `work` to use.
  template <class Work>
  std::invoke_result_t<Work> supervise(SimulationOptions& options, Work work) {
    options.cancelled = [this] { return cancelled(); };
    if (!on_round_.is_none()) {
      options.on_round = [this](RoundReport& report) {
        in_python([&] { report_to_python(on_round_, report); });
      };
    }
    options.metrics = custom_metrics_from(metrics_, guard());
    if (!app_.is_none()) options.given.app = python_app();
    const Strategy strategy = hooks_.is_none() ? Strategy() : strategy_from(hooks_, guard());
    if (!hooks_.is_none()) options.given.strategy = &strategy;
    auto result = without_gil(work);
    if (raised_) std::rethrow_exception(raised_);
    return result;
  }

  PythonGuard guard() {
    return [this](std::string_view /*hook*/, const std::function<void()>& work) {
      in_python(work);
      return stop_->triggered() ? Error{ErrorKind::kCancelled, "interrupted"} : Status();
    };
  }

  /// Each task is a `DeviceCall` of its own, on whichever thread takes it.
  std::shared_ptr<const App> python_app() {
    const auto around_task = [this](const DeviceTask& task, sdk::Context& context,
                                    const std::function<Status()>& work) -> Status {
      std::optional<Batch> training = RP_TRY(all_examples(task.training.get(), *context.model));
      std::optional<Batch> held_out = RP_TRY(all_examples(task.held_out.get(), *context.model));
      const auto columns = [](std::optional<Batch>& examples, const std::shared_ptr<const Dataset>& dataset) {
        if (examples) return nb::object(to_python(std::move(*examples)));
        return dataset && dataset->size() > 0 ? nb::cast(EncodedExamples{dataset}) : nb::none();
      };
      context.data_source = bridged_source();
      Status status = Error{ErrorKind::kCancelled, "interrupted"};
      in_python([&] {
        const nb::object bridge =
            app_.attr("begin_task")(columns(training, task.training), columns(held_out, task.held_out));
        const DeviceCall call(bridge);
        status = without_gil(work);
        const std::string where = text("in the task ", quote(context.task_name), " of device ",
                                       quote(context.device), " on version ", context.version);
        app_.attr("end_task")(bridge, to_str(status.ok() ? "" : status.error().message), to_str(where));
      });
      return status;
    };
    return std::make_shared<const App>(App{.registry = nb::cast<const sdk::Registry&>(app_.attr("registry")),
                                           .in_filters = components_in<sdk::Filter>(app_.attr("in_filters")),
                                           .abort = stop_,
                                           .around_task = around_task});
  }

  bool cancelled() {
    if (std::this_thread::get_id() == caller_ && Clock::now() >= next_look_) {
      in_python([] {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
      });
      next_look_ = Clock::now() + kSignalInterval;
    }
    return stop_->triggered();
  }

  /// Any thread may call it. It does nothing once the run is stopping.
  template <class Work>
  void in_python(Work work) {
    if (stop_->triggered()) return;
    const HeldGil held;
    try {
      work();
    } catch (const std::exception&) {
      if (!raised_) raised_ = std::current_exception();
      stop_->trigger();
    }
  }

  nb::handle on_round_;
  nb::handle hooks_;
  nb::handle metrics_;
  nb::handle app_;
  std::shared_ptr<sdk::AbortSignal> stop_;
  std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point next_look_;
  std::exception_ptr raised_;  // the first; guarded by the GIL
};

/// Each of `data` and `evaluation` is None, the package's `Examples`, a dict of those by device, or its
/// `Table`.
void take_data(nb::handle data, nb::handle evaluation, std::deque<BorrowedArray>& lent, InMemory& given) {
  const auto dataset = [&](nb::handle examples) {
    return std::make_shared<const ArrayDataset>(examples, lent);
  };
  if (nb::isinstance<nb::dict>(data)) {
    for (const auto& [id, examples] : nb::borrow<nb::dict>(data))
      given.devices.push_back({to_string(nb::cast<nb::bytes>(id)), dataset(examples)});
  } else if (is_table(data)) {
    given.table = table_from(data);
  } else if (!data.is_none()) {
    given.data = dataset(data);
  }
  if (nb::isinstance<nb::dict>(evaluation)) {
    for (const auto& [id, examples] : nb::borrow<nb::dict>(evaluation)) {
      given.evaluation_ids.push_back(to_string(nb::cast<nb::bytes>(id)));
      given.evaluation.push_back(dataset(examples));
    }
  } else if (is_table(evaluation)) {
    given.evaluation_table = table_from(evaluation);
  } else if (!evaluation.is_none()) {
    given.evaluation.push_back(dataset(evaluation));
  }
}

/// From the package's `as_partition`.
Partition partition_from(nb::handle devices) {
  Partition partition{.name = "partition"};
  for (const nb::handle device : devices) {
    const auto bytes = nb::cast<nb::bytes>(device[1]);
    std::vector<int64_t> rows(bytes.size() / sizeof(int64_t));
    std::ranges::copy(bytes_of({bytes.c_str(), bytes.size()}),
                      std::as_writable_bytes(std::span(rows)).begin());
    partition.devices.push_back({to_string(nb::cast<nb::bytes>(device[0])), std::move(rows)});
  }
  return partition;
}

nb::tuple run_simulation(const Job& job, const std::optional<SharedModel>& model, nb::handle data,
                         nb::handle evaluation, nb::handle partition, int threads, const nb::bytes& out,
                         bool overwrite, bool resume, nb::handle on_round, nb::handle app,
                         nb::handle strategy, nb::handle metrics) {
  std::deque<BorrowedArray> lent;
  SimulationOptions options{
      .threads = threads, .out = to_string(out), .overwrite = overwrite, .resume = resume};
  if (model) options.given.model = without_gil([&] { return *model->model; });
  take_data(data, evaluation, lent, options.given);
  if (!partition.is_none()) options.given.partition = partition_from(partition);

  Simulation run = or_raise(Supervisor(on_round, app, strategy, metrics).run(job, std::move(options)));
  if (run.stopped) raise_error(*run.stopped);
  nb::list records;
  for (const RoundMetrics& round : run.metrics) records.append(to_str(to_json(record_of(round))));
  const nb::str summary = to_str(to_json(summary_of(run)));
  return nb::make_tuple(summary, records, SharedModel{std::make_shared<const Model>(std::move(run.model))},
                        std::move(run.private_layers));
}

nb::str run_sweep(const Grid& grid, const std::optional<SharedModel>& model, nb::handle data,
                  nb::handle evaluation, nb::handle partition, int threads, const nb::bytes& out,
                  nb::handle on_run, nb::handle strategy, nb::handle metrics) {
  std::deque<BorrowedArray> lent;
  SweepOptions options{.shared = {.threads = threads, .out = to_string(out)}};
  if (model) options.shared.given.model = without_gil([&] { return *model->model; });
  take_data(data, evaluation, lent, options.shared.given);
  if (!partition.is_none()) options.shared.given.partition = partition_from(partition);
  Supervisor supervisor(nb::none(), nb::none(), strategy, metrics);
  return to_str(to_json(summary_of(or_raise(supervisor.run(grid, std::move(options), on_run)))));
}

nb::str audit_json(const Job& job, const std::optional<SharedModel>& model, nb::handle data,
                   nb::handle evaluation, nb::handle partition, int threads, int64_t canaries) {
  std::deque<BorrowedArray> lent;
  SimulationOptions options{.threads = threads};
  if (model) options.given.model = without_gil([&] { return *model->model; });
  take_data(data, evaluation, lent, options.given);
  if (!partition.is_none()) options.given.partition = partition_from(partition);
  Supervisor supervisor{nb::none(), nb::none(), nb::none(), nb::none()};
  return to_str(to_json(summary_of(or_raise(supervisor.run(job, std::move(options), canaries)))));
}

}  // namespace

void bind_simulate(nb::module_& module) {
  nb::class_<Job>(module, "Job")
      .def_static("from_keys", job_from_keys)
      .def_static("load",
                  [](const nb::bytes& path, const std::vector<nb::bytes>& overrides) {
                    return or_raise(without_gil([file = to_string(path), keys = to_strings(overrides)] {
                      return load_job(file, keys);
                    }));
                  })
      .def("rounds", [](const Job& job) { return job.federation.rounds; })
      .def("settings", settings_json)
      .def(
          "model",
          [](const Job& job, const std::optional<SharedModel>& given) {
            return SharedModel{or_raise(without_gil(
                [&] { return prepare_model(job, given ? std::optional(*given->model) : std::nullopt); }))};
          },
          "given"_a.none());
  module.def("audit", audit_json, "job"_a, "model"_a.none(), "data"_a.none(), "evaluation"_a.none(),
             "partition"_a.none(), "threads"_a, "canaries"_a);
  module.def("sweep", run_sweep, "grid"_a, "model"_a.none(), "data"_a.none(), "evaluation"_a.none(),
             "partition"_a.none(), "threads"_a, "out"_a, "on_run"_a.none(), "strategy"_a.none(),
             "metrics"_a.none());
  module.def("simulate", run_simulation, "job"_a, "model"_a.none(), "data"_a.none(), "evaluation"_a.none(),
             "partition"_a.none(), "threads"_a, "out"_a, "overwrite"_a, "resume"_a, "on_round"_a.none(),
             "app"_a.none(), "strategy"_a.none(), "metrics"_a.none());
}

}  // namespace redpoll::python

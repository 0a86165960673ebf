// Jobs, and simulating them on the caller's arrays.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <exception>
#include <thread>

#include "array_dataset.h"
#include "bindings.h"
#include "host/job/job.h"
#include "host/setup/job_setup.h"
#include "host/simulator/output/run_folder.h"
#include "host/simulator/simulate.h"
#include "numpy_arrays.h"

namespace redpoll::python {
namespace {

using namespace nb::literals;
using Clock = std::chrono::steady_clock;

/// From plain values, with text as bytes.
Tree to_tree(nb::handle value) {
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::int_>(value)) return nb::cast<int64_t>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::bytes>(value)) return to_string(nb::cast<nb::bytes>(value));
  if (nb::isinstance<nb::dict>(value)) {
    Tree::Table table;
    for (const auto& [key, entry] : nb::cast<nb::dict>(value))
      table.emplace_back(to_string(nb::cast<nb::bytes>(key)), to_tree(entry));
    return table;
  }
  Tree::List items;
  for (const nb::handle item : nb::cast<nb::list>(value)) items.push_back(to_tree(item));
  return items;
}

Job job_from_keys(const nb::dict& keys, const std::vector<nb::bytes>& overrides) {
  return or_raise(job_from_tree(to_tree(keys), {.overrides = to_strings(overrides)}));
}

/// JSON of what the job means: which tables are switched on, and the value of every key, defaults included.
nb::str settings_json(Job job) {
  Tree::Table settings{
      {"[privacy]", job.privacy.is_on}, {"[masking]", job.masking.is_on}, {"[flare]", job.serving.flare}};
  for (const Option& key : options_of(job)) settings.emplace_back(key.name, field_value(key.field));
  return to_str(to_json(settings));
}

/// Runs a simulation without the GIL, and takes it back for signals and the callback. An exception from
/// either cancels the run, which saves its last round, and is then thrown on.
class Supervisor {
 public:
  explicit Supervisor(nb::handle on_round) : on_round_(on_round) {}

  Result<Simulation> run(const Job& job, SimulationOptions options) {
    options.cancelled = [this] { return cancelled(); };
    if (!on_round_.is_none()) {
      options.on_round = [this](const RoundMetrics& metrics) {
        in_python([&] { on_round_(to_str(to_json(record_of(metrics)))); });
      };
    }
    released_.emplace();
    Result<Simulation> result = simulate(job, std::move(options));
    released_.reset();
    if (raised_) std::rethrow_exception(raised_);
    return result;
  }

 private:
  bool cancelled() {
    if (std::this_thread::get_id() == caller_ && Clock::now() >= next_look_) {
      in_python([] {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
      });
      next_look_ = Clock::now() + kSignalInterval;
    }
    return stopping_;
  }

  template <class Work>
  void in_python(Work work) {
    if (stopping_) return;
    released_.reset();
    try {
      work();
    } catch (const nb::python_error&) {
      raised_ = std::current_exception();
      stopping_ = true;
    }
    released_.emplace();
  }

  nb::handle on_round_;
  std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point next_look_;
  std::atomic<bool> stopping_ = false;
  std::exception_ptr raised_;
  std::optional<ReleasedGil> released_;
};

nb::tuple run_simulation(const Job& job, const std::optional<SharedModel>& model, nb::handle data,
                         const nb::dict& devices, const nb::list& evaluation,
                         const std::vector<nb::bytes>& evaluation_ids, int threads, const nb::bytes& out,
                         bool overwrite, bool resume, nb::handle on_round) {
  std::deque<BorrowedArray> lent;
  const auto dataset = [&](nb::handle examples) {
    return std::make_shared<const ArrayDataset>(examples, lent);
  };
  SimulationOptions options{
      .threads = threads, .out = to_string(out), .overwrite = overwrite, .resume = resume};
  if (model) options.given.model = without_gil([&] { return *model->model; });
  if (!data.is_none()) options.given.data = dataset(data);
  for (const auto& [id, examples] : devices)
    options.given.devices.push_back({to_string(nb::cast<nb::bytes>(id)), dataset(examples)});
  for (const nb::handle examples : evaluation) options.given.evaluation.push_back(dataset(examples));
  options.given.evaluation_ids = to_strings(evaluation_ids);

  Simulation run = or_raise(Supervisor(on_round).run(job, std::move(options)));
  if (run.stopped) raise_error(*run.stopped);
  nb::list metrics;
  for (const RoundMetrics& round : run.metrics) metrics.append(to_str(to_json(record_of(round))));
  const nb::str summary = to_str(to_json(summary_of(run)));
  return nb::make_tuple(summary, metrics, SharedModel{std::make_shared<const Model>(std::move(run.model))},
                        to_numpy(std::move(run.private_tensors)));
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
  module.def("simulate", run_simulation, "job"_a, "model"_a.none(), "data"_a.none(), "devices"_a,
             "evaluation"_a, "evaluation_ids"_a, "threads"_a, "out"_a, "overwrite"_a, "resume"_a,
             "on_round"_a.none());
}

}  // namespace redpoll::python

// A sweep's grid, over a job file or a dict of keys.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "base/map_each.h"
#include "bindings.h"
#include "host/simulator/experiments/grid.h"

namespace redpoll::python {
namespace {

using GivenAxes = std::vector<std::pair<nb::bytes, std::vector<nb::bytes>>>;

/// `source` is the path of a file, or a dict.
void make_grid(Grid* place, nb::handle source, const std::vector<nb::bytes>& overrides, const GivenAxes& axes,
               int64_t seeds, bool baselines) {
  const bool is_file = nb::isinstance<nb::bytes>(source);
  Grid grid{.seeds = seeds, .baselines = baselines};
  grid.load = [is_file, path = is_file ? to_string(nb::cast<nb::bytes>(source)) : "",
               keys = is_file ? Tree() : tree_from(nb::cast<nb::dict>(source)),
               first = to_strings(overrides)](std::vector<std::string> all) {
    all.insert(all.begin(), first.begin(), first.end());
    return is_file ? load_job(path, std::move(all)) : job_from_tree(keys, {.overrides = std::move(all)});
  };
  for (const auto& [key, values] : axes) grid.axes.push_back({to_string(key), to_strings(values)});
  new (place) Grid(std::move(grid));
}

std::vector<Job> jobs_of_grid(const Grid& grid) {
  return map_each(or_raise(without_gil([&] { return plan_grid(grid); })).points, &GridPoint::job);
}

}  // namespace

void bind_grid(nb::module_& module) {
  module.attr("MAX_SWEEP_RUNS") = kMaxSweepRuns;
  nb::class_<Grid>(module, "Grid").def("__init__", make_grid).def("jobs", jobs_of_grid);
}

}  // namespace redpoll::python

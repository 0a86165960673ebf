// redpoll bundle
#include "cli/models/bundle.h"

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "host/interop/convert/app_steps.h"
#include "cli/output/format.h"
#include "cli/shared.h"
#include "device/data/batches.h"
#include "device/data/fit.h"
#include "device/data/transforms.h"
#include "host/interop/pte/summary.h"
#include "engine/model/losses.h"
#include "host/interop/bundle/make_bundle.h"
#include "host/interop/model_io.h"
#include "host/interop/pte/files.h"
#include "host/readers/load.h"

namespace redpoll {
namespace {

namespace fs = std::filesystem;

// Every case is stored whole, so a large data set gives only its first batches.
constexpr int64_t kUsualCasesFromData = 10;

struct Source {
  Bytes program;
  std::vector<std::string> methods;
  std::shared_ptr<const Model> model;  // that the program was written from, if it was
};

// The data alone, for a method that takes no labels.
class Unlabelled final : public Dataset {
 public:
  explicit Unlabelled(const Dataset& whole) : whole_(&whole), layout_(whole.layout()) {
    layout_.columns.resize(layout_.data_count);
  }

  int64_t size() const override { return whole_->size(); }
  const DataLayout& layout() const override { return layout_; }
  Status read(size_t column, std::span<const int64_t> rows, Tensor& out) const override {
    return whole_->read(column, rows, out);
  }
  std::string name() const override { return whole_->name(); }
  std::string locate(size_t column, int64_t row) const override { return whole_->locate(column, row); }

 private:
  const Dataset* whole_;
  DataLayout layout_;
};

std::string destination_of(const BundleOptions& options) {
  const std::string model = split_method(options.model).file;
  const std::string name =
      model.starts_with("builtin:") ? model.substr(model.find(':') + 1) : fs::path(model).stem().string();
  return (fs::path(options.dir) / (options.out.empty() ? name + "_bundled.bpte" : options.out)).string();
}

Result<Source> kept_program(Bytes program, const BundleOptions& options, const Job& job) {
  const MethodPath path = split_method(options.model);
  if (options.batch_size > 0 || options.train || !job.loss.empty()) {
    return invalid(path.file, ": an ExecuTorch program is bundled as it is, so --batch-size, --train and a ",
                   "loss do not apply; `redpoll convert` writes another");
  }
  Source source{std::move(program)};
  for (const pte::MethodSummary& method : RP_TRY(pte::summarize(source.program).within(path.file)).methods)
    source.methods.push_back(method.name);
  if (!path.method.empty()) source.methods = {path.method};
  if (source.methods.empty()) return invalid(path.file, ": the program has no method that takes an input");
  return source;
}

Result<Source> source_of(const BundleOptions& options, const Job& job) {
  if (std::optional<Bundle> file = RP_TRY(executorch_file_at(options.model)))
    return kept_program(std::move(file->program), options, job);
  Model model = RP_TRY(load_model(options.model, static_cast<uint64_t>(job.seed)));
  if (!job.loss.empty()) RP_TRY(set_loss(model, job.loss));
  PteOptions pte{.inference = !options.train};
  if (options.batch_size > 0) pte.batch_size = options.batch_size;
  Bytes program = RP_TRY(write_pte(model, pte).within(options.model)).bytes;
  const auto original = std::make_shared<const Model>(std::move(model));
  return Source{std::move(program), {"forward"}, original};
}

// Each case is a batch, in the order of the data. A short last one is filled up from the start.
Result<BundleSuite> record_from_data(const Source& source, const std::string& method, const Dataset& whole,
                                     int64_t cases) {
  Model model = RP_TRY(read_pte_with(source.program, {method}));
  const Unlabelled unlabelled(whole);
  const Dataset& dataset = target_inputs(model).empty() ? unlabelled : whole;
  RP_TRY(check_examples(dataset, model));
  const BatchInput first = data_inputs(model).front();
  const int64_t batch_size = std::max<int64_t>(example_shape(*first.program, first.input->spec).front(), 1);
  BatchReader reader = RP_TRY(BatchReader::create(dataset, model, batch_size));
  if (cases == 0) cases = std::min((dataset.size() + batch_size - 1) / batch_size, kUsualCasesFromData);
  return record_suite(source.program, method, cases, [&](int64_t index) -> Result<std::vector<Tensor>> {
    std::vector<int64_t> rows;
    for (int64_t row = 0; row < batch_size; ++row)
      rows.push_back((index * batch_size + row) % dataset.size());
    const BatchView batch = RP_TRY(reader.read(rows));
    std::vector<Tensor> tensors(batch.data.begin(), batch.data.end());
    for (const TensorView& target : batch.targets) tensors.emplace_back(target);
    return tensors;
  });
}

Status make_folder(const std::string& path) {
  std::error_code failure;
  if (!path.empty()) fs::create_directories(path, failure);
  return failure ? Error{ErrorKind::kIo, text(path, ": cannot make the folder: ", failure.message())}
                 : Status();
}

}  // namespace

Result<Report> bundle_command(const BundleOptions& options) {
  const Job job = RP_TRY(job_from_overrides(options.overrides, options.label, {"seed", "loss", "data."}));
  const std::string out = destination_of(options);
  if (extension_of(out) != ".bpte") return invalid(out, ": a bundle's name should end in .bpte");
  if (options.data.empty() && !options.label.empty()) return invalid("--label has no effect without --data");
  Source source = RP_TRY(source_of(options, job));
  LoadedData data;
  if (!options.data.empty()) {
    data = RP_TRY(load_data(
        {.source = options.data, .options = job.data, .labels_optional = true, .model = source.model.get()}));
    // A training program leaves the transforms to the app.
    if (source.model && options.train)
      data.dataset = RP_TRY(as_evaluated(data.dataset, *source.model, RP_TRY(transforms_of(*source.model))));
  }

  std::vector<BundleSuite> suites;
  TableRows rows;
  Tree::Table counts;
  for (const std::string& method : source.methods) {
    Result<BundleSuite> suite =
        data.dataset
            ? record_from_data(source, method, *data.dataset, options.cases)
            : record_suite(source.program, method, options.cases > 0 ? options.cases : kExampleCases);
    suites.push_back(RP_TRY(std::move(suite).within(split_method(options.model).file)));
    rows.push_back({method, counted(std::ssize(suites.back().cases), "case")});
    counts.emplace_back(method, std::ssize(suites.back().cases));
  }
  const Bytes bytes = RP_TRY(write_bundle({std::move(source.program), std::move(suites)}).within(out));
  RP_TRY(make_folder(options.dir));
  RP_TRY(write_file(out, bytes));
  const std::vector<std::string> steps =
      source.model ? steps_left_to_app(*source.model, options.train ? Arithmetic::kScales : Arithmetic::kAll)
                   : std::vector<std::string>();
  Tree::Table json{{"out", out}, {"bytes", std::ssize(bytes)}, {"test_cases", std::move(counts)}};
  if (!steps.empty()) json.emplace_back("left_to_app", steps);
  return Report{std::move(json), text("Wrote ", printable(out), " (", byte_size(std::ssize(bytes)), ")\n",
                                      table(rows), steps_text(steps))};
}

}  // namespace redpoll

#include "host/simulator/output/report.h"

#include <sodium.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/base64.h"
#include "base/files.h"
#include "host/charset/text_encoding.h"
#include "host/pages/page.h"
#include "host/simulator/devices/components.h"
#include "host/simulator/output/checkpoint.h"
#include "host/simulator/output/comparison.h"
#include "host/simulator/output/run_contents.h"
#include "host/simulator/output/run_settings.h"

namespace redpoll {
namespace {

constexpr int64_t kMaxRoundsDrawn = 4000;  // more than a screen has pixels
constexpr int64_t kMaxDevicesShown = 60;
constexpr size_t kMaxClassesShown = 1000;
constexpr int64_t kMaxDevicesCounted = 10'000;
constexpr uint64_t kMaxRunFile = uint64_t{4} << 30U;

Result<std::string> read_text(const std::filesystem::path& path) {
  return decode_text(std::string(as_text(RP_TRY(read_file(path, kMaxRunFile))))).within(path.string());
}

Result<Tree> table_in(std::string_view json) {
  constexpr size_t kMaxJson = 64 << 20;
  Tree tree = RP_TRY(parse_json(json, kMaxJson));
  if (tree.as<Tree::Table>() == nullptr) return invalid("it should be a JSON object");
  return tree;
}

// With no "<" in it, no name can end its element or open another.
std::string as_script_data(const Tree& tree) {
  std::string safe;
  for (const char character : to_json(tree))
    safe += character == '<' ? std::string_view("\\u003c") : std::string_view(&character, 1);
  return safe;
}

// The hash by which a content security policy allows one script or style.
std::string policy_source(std::string_view content) {
  std::array<unsigned char, crypto_hash_sha256_BYTES> digest{};
  crypto_hash_sha256(digest.data(), reinterpret_cast<const unsigned char*>(content.data()), content.size());
  return text("'sha256-", to_base64(std::as_bytes(std::span(digest))), "'");
}

// Empty unless each example has one class.
std::map<int64_t, int64_t> count_labels(const Dataset& dataset) {
  const DataLayout& layout = dataset.layout();
  if (dataset.size() == 0 || layout.target_count() == 0) return {};
  const ColumnSpec& column = layout.columns[layout.data_count];
  if (is_floating(column.dtype) || element_count(column.shape) != 1) return {};
  const Result<Tensor> labels = read_column(dataset, layout.data_count, DType::kInt64);
  std::map<int64_t, int64_t> counts;
  for (const int64_t label : labels.ok() ? labels->as<int64_t>() : std::span<const int64_t>())
    ++counts[label];
  return counts.size() <= kMaxClassesShown ? counts : std::map<int64_t, int64_t>();
}

Tree split_of(const Setup& setup) {
  if (setup.job.privacy.is_on) return Tree::List();
  const int64_t shown = std::min(setup.fleet.size, kMaxDevicesShown);
  const std::vector<std::string>& names = setup.model->data.classes;
  Tree::List devices;
  for (int64_t i = 0; i < shown; ++i) {
    const int64_t index = i * setup.fleet.size / shown;
    const std::shared_ptr<const Dataset> examples = setup.fleet.data_of(index);
    Tree::List labels;
    for (const auto& [label, count] : count_labels(*examples)) {
      const bool has_name = label >= 0 && label < std::ssize(names);
      labels.emplace_back(Tree::List{has_name ? names[static_cast<size_t>(label)] : text(label), count});
    }
    devices.emplace_back(Tree::Table{
        {"id", setup.fleet.id_of(index)}, {"examples", examples->size()}, {"labels", std::move(labels)}});
  }
  return devices;
}

Tree classes_of(const Setup& setup, const History& history) {
  const int64_t counted = std::min(setup.fleet.size, kMaxDevicesCounted);
  std::map<std::string, double> shares;
  for (int64_t index = 0; index < counted; ++index)
    shares[setup.profiles.class_of(index, setup.fleet.id_of(index)).name] += 1 / static_cast<double>(counted);
  Tree::List classes;
  for (const auto& [name, share] : shares) {
    const auto found = history.updates_by_class.find(name);
    classes.emplace_back(
        Tree::Table{{"name", name},
                    {"share", share},
                    {"updates", found != history.updates_by_class.end() ? found->second : 0}});
  }
  return classes;
}

// Those of a private run are whole only in its checkpoint.
Tree stored_contents(const std::filesystem::path& folder, const Tree& details) {
  const Tree* contents = details.find("contents");
  if (contents == nullptr) return {};
  if (contents->find(kDataContent) != nullptr) return *contents;
  const Result<SharedBytes> file = map_file(folder / "checkpoint.bin", UINT64_MAX / 2);
  if (!file.ok()) return {};
  Result<Tree> whole = contents_in_checkpoint(file->view);
  return whole.ok() ? std::move(*whole) : Tree();
}

// Contents that differ are listed among the job's keys.
Tree details_in_group(const RunRecord& run, const RunGroup& group) {
  Tree details = run.details;
  if (details.find_as<Tree::Table>("settings") == nullptr) return details;
  for (const auto& [name, shown] : group.contents) details["settings"][name + " (content)"] = shown;
  return details;
}

// What web/src/report/runs.ts calls `PageData`.
Tree page_data(std::span<const RunRecord> runs, const std::optional<Target>& target) {
  Tree::List groups;
  for (const RunGroup& group : group_runs(runs)) {
    Tree::List members;
    for (const size_t index : group.runs) {
      const RunRecord& run = runs[index];
      members.emplace_back(Tree::Table{{"label", run.label},
                                       {"summary", run.summary},
                                       {"details", details_in_group(run, group)},
                                       {"rounds", run.rounds},
                                       {"lacks_scores", run.lacks_scores}});
    }
    groups.emplace_back(
        Tree::Table{{"label", group.label}, {"baseline", group.baseline}, {"runs", std::move(members)}});
  }
  return Tree::Table{
      {"groups", std::move(groups)},
      {"target", target ? Tree(Tree::Table{{"metric", target->metric}, {"value", target->value}}) : Tree()}};
}

}  // namespace

Tree details_of(const Setup& setup, const History& history) {
  Tree::List staleness;
  for (const auto& [rounds, updates] : history.updates_by_staleness)
    staleness.emplace_back(Tree::List{rounds, updates});
  // Of [devices], a simulation uses only the components. They may nest too deeply to be read back from here,
  // so they stand as text.
  const Tree whole = tree_of(setup.job);
  Tree::Table job;
  for (const auto& [name, value] : *whole.as<Tree::Table>()) {
    if (name != "devices") job.emplace_back(name, value);
    for (const auto& [key, entry] : name == "devices" ? *value.as<Tree::Table>() : Tree::Table()) {
      if (std::ranges::count(kComponentKeys, "devices." + key) > 0)
        job.emplace_back("devices." + key, to_json(entry));
    }
  }
  return Tree::Table{{"job", std::move(job)},
                     {"settings", settings_of_run(setup)},
                     {"top_k", setup.job.evaluation.top_k},
                     {"split", split_of(setup)},
                     {"staleness", std::move(staleness)},
                     {"device_classes", classes_of(setup, history)}};
}

bool Target::is_met_by(const Tree& line) const {
  const Tree* found = line.find(metric);
  const std::optional<double> score = found != nullptr ? found->number() : std::nullopt;
  return score && (lower_is_better ? *score <= value : *score >= value);
}

void RunRecord::add_round(Tree line) {
  const auto* last = summary.find_as<int64_t>("rounds");
  const auto* round = line.find_as<int64_t>("round");
  if (last == nullptr || round == nullptr) return;
  const int64_t step = 1 + std::max<int64_t>(0, *last) / kMaxRoundsDrawn;
  // Scores may be rare, so they are thinned by their own count once there are many.
  const bool is_scored = line.find("loss") != nullptr || line.find("device_loss") != nullptr;
  const bool keeps_score = is_scored && (++scored_rounds <= kMaxRoundsDrawn || scored_rounds % step == 0);
  const bool is_awaited = awaited && awaited->is_met_by(line);
  if (is_awaited) awaited.reset();
  if (keeps_score || is_awaited || *round % step == 0 || *round == *last) {
    rounds.push_back(std::move(line));
  } else {
    lacks_scores |= is_scored;
  }
}

Result<RunRecord> read_run(const std::string& folder, const std::optional<Target>& target) {
  const std::filesystem::path root = folder;
  std::error_code ignored;
  if (!std::filesystem::exists(root / "summary.json", ignored))
    return Error{ErrorKind::kNotFound,
                 text(folder, ": this is no run's folder, or its run has not ended: it has no summary.json")};
  RunRecord run{.label = folder, .awaited = target};
  while (run.label.size() > 1 && run.label.ends_with('/')) run.label.pop_back();
  for (const auto& [table, file] :
       {std::pair{&run.summary, root / "summary.json"}, {&run.details, root / "details.json"}}) {
    if (std::filesystem::exists(file, ignored))
      *table = RP_TRY(table_in(RP_TRY(read_text(file))).within(file.string()));
  }
  if (run.details.find("job") != nullptr) {
    Tree::Table settings = recover_settings(folder, run.summary, run.details);
    run.details["settings"] = std::move(settings);
  }
  run.contents = stored_contents(root, run.details);
  const std::string lines = RP_TRY(read_text(root / "metrics.jsonl"));
  int64_t number = 0;
  for (std::string_view rest = lines; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    run.add_round(RP_TRY(table_in(line).within((root / "metrics.jsonl").string(), ": line ", number)));
  }
  if (run.rounds.empty()) return invalid(folder, ": damaged: the run has no rounds");
  return run;
}

std::string report_page(std::span<const RunRecord> runs, const std::optional<Target>& target) {
  return text(R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src )",
              policy_source(web::page_script()), "; style-src ", policy_source(web::page_styles()), R"(">
<title>Redpoll report</title>
<style>)",
              web::page_styles(), R"(</style>
</head>
<body>
<noscript>This report needs JavaScript. Its numbers are also in summary.json and metrics.jsonl.</noscript>
<script type="application/json" id="runs">)",
              as_script_data(page_data(runs, target ? target : target_of_jobs(runs))), "</script>\n<script>",
              web::page_script(), "</script>\n</body>\n</html>\n");
}

}  // namespace redpoll

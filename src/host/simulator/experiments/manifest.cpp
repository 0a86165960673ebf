#include "host/simulator/experiments/manifest.h"

#include <algorithm>
#include <filesystem>

#include "base/files.h"

namespace redpoll {
namespace {

constexpr const char* kManifestName = "sweep.json";
constexpr int64_t kManifestFormat = 1;
constexpr size_t kMaxManifestBytes = 64 << 20;
constexpr size_t kMaxRunName = 200;  // file systems take 255 bytes

// With no capitals, as some file systems would take two such names for one.
bool is_safe_in_name(char character) {
  return std::string_view("abcdefghijklmnopqrstuvwxyz0123456789._=,+-").find(character) !=
         std::string_view::npos;
}

// Each run's name has "seed=" in it, so it is never that of the sweep's own files, nor "..".
bool is_run_name(const std::string& name) {
  return std::ranges::all_of(name, is_safe_in_name) && name.find("seed=") != std::string::npos;
}

// A long one loses its middle, and so keeps its seed.
std::string safe_run_name(const std::string& wanted) {
  std::string name = lower_case(wanted);
  std::ranges::replace_if(name, std::not_fn(is_safe_in_name), '_');
  if (name.size() > kMaxRunName) name.replace(kMaxRunName / 2, name.size() - kMaxRunName, "_");
  return name;
}

}  // namespace

std::string SweepManifest::path_in(const std::string& folder) {
  return (std::filesystem::path(folder) / kManifestName).string();
}

Result<SweepManifest> SweepManifest::read(const std::string& folder) {
  SweepManifest manifest;
  manifest.folder_ = folder;
  const std::string path = path_in(folder);
  std::error_code failure;
  if (std::filesystem::exists(path, failure)) {
    const Bytes content = RP_TRY(read_file(path, kMaxManifestBytes));
    RP_TRY(manifest.take(RP_TRY(parse_json(as_text(content), kMaxManifestBytes).within(path))).within(path));
    return manifest;
  }
  for (std::filesystem::directory_iterator entry(folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    // A kill may have left the first one half written.
    if (!entry->path().filename().string().starts_with(kManifestName))
      return invalid(folder, ": the folder is not empty, and is no sweep's: it has no ", kManifestName);
  }
  return manifest;
}

Status SweepManifest::take(const Tree& stored) {
  if (RP_TRY(stored.integer("format")) > kManifestFormat)
    return unsupported("a later release of Redpoll began the sweep");
  job_.emplace();
  for (const Tree::Entry& key : RP_TRY(stored.table("job"))) (*job_)[key.first] = RP_TRY(key.second.string());
  for (const Tree& key : RP_TRY(stored.list("varied"))) varied_.emplace(RP_TRY(key.string()));
  for (const Tree& run : RP_TRY(stored.list("runs"))) {
    ListedRun& listed = runs_.emplace_back();
    listed.name = RP_TRY(run.string("folder"));
    listed.fingerprint.settings = RP_TRY(run.string("settings"));
    listed.fingerprint.inputs = RP_TRY(run.string("inputs"));
    if (!is_run_name(listed.name)) return invalid("damaged: ", quote(listed.name), " is no name of a run");
  }
  return {};
}

Error SweepManifest::of_another_job(const std::string& reason) const {
  return invalid(folder_, ": the folder has a sweep of another job: ", reason,
                 ". Undo that, or choose another folder");
}

Status SweepManifest::admit(const Job& job, const std::vector<GridAxis>& axes) {
  for (const GridAxis& axis : axes) varied_.insert(axis.key);
  const auto now = deciding_keys(job, KeyChoice::kGiven, PathForm::kLastPart);
  if (!job_) job_ = now;
  auto both = now;
  both.insert(job_->begin(), job_->end());
  std::vector<std::string> differences;
  for (const auto& entry : both) {
    const std::string& key = entry.first;
    const auto covers = [&](const std::string& varied) {
      return varied == key || varied.starts_with(key + ".") || key.starts_with(varied + ".");
    };
    const auto value_in = [&](const auto& keys) { return keys.contains(key) ? keys.at(key) : "not set"; };
    if (std::ranges::none_of(varied_, covers) && value_in(now) != value_in(*job_))
      differences.push_back(text(key, " is ", value_in(now), ", but was ", value_in(*job_)));
  }
  return differences.empty() ? Status() : of_another_job(join(differences, "; "));
}

Result<std::vector<std::string>> SweepManifest::place(const std::vector<ListedRun>& runs) {
  const auto find_in = [](const std::vector<ListedRun>& list, const RunFingerprint& wanted,
                          bool with_inputs) {
    const auto found = std::ranges::find_if(list, [&](const ListedRun& run) {
      return run.fingerprint.settings == wanted.settings &&
             (!with_inputs || run.fingerprint.inputs == wanted.inputs);
    });
    return found == list.end() ? nullptr : &*found;
  };
  // Files of one name in two folders give runs that differ only in their inputs, and a grid may have both.
  std::vector<ListedRun> unasked = runs_;
  std::erase_if(unasked,
                [&](const ListedRun& run) { return find_in(runs, run.fingerprint, true) != nullptr; });
  std::set<std::string> taken;
  for (const ListedRun& run : runs_) taken.insert(run.name);
  std::vector<std::string> names;
  for (const ListedRun& run : runs) {
    if (const ListedRun* same = find_in(runs_, run.fingerprint, true)) {
      names.push_back(same->name);
      continue;
    }
    if (const ListedRun* other = find_in(unasked, run.fingerprint, false))
      return of_another_job(text("the run ", other->name, " began with another model or other data"));
    std::string name = safe_run_name(run.name);
    for (int copy = 2; !taken.insert(name).second; ++copy) name = text(safe_run_name(run.name), "-", copy);
    runs_.push_back({name, run.fingerprint});
    names.push_back(std::move(name));
  }
  return names;
}

std::vector<std::string> SweepManifest::run_names() const {
  return map_each(runs_, [](const ListedRun& run) { return run.name; });
}

Status SweepManifest::write() const {
  const Tree::List runs = map_each(runs_, [](const ListedRun& run) {
    return Tree(Tree::Table{
        {"folder", run.name}, {"settings", run.fingerprint.settings}, {"inputs", run.fingerprint.inputs}});
  });
  const Tree::Table all{{"format", kManifestFormat},
                        {"job", Tree::Table(job_->begin(), job_->end())},
                        {"varied", Tree::List(varied_.begin(), varied_.end())},
                        {"runs", runs}};
  // As a checkpoint does, it has checksums of what may be private data.
  return write_file(path_in(folder_), bytes_of(to_json(all, true) + '\n'), Readers::kOwner);
}

}  // namespace redpoll

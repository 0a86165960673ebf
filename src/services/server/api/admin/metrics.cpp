// /metrics, in Prometheus's text format.
#include <unistd.h>

#include <array>
#include <charconv>
#include <cmath>
#include <ctime>

#include "base/files.h"
#include "services/server/api/admin/admin_routes.h"
#include "services/server/api/admin/every_job.h"
#include "services/server/api/admin/job_views.h"
#include "services/server/core/scoring_backlog.h"

namespace redpoll::admin {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string out = text(name, "=\"");
  for (const char character : value) {
    if (character == '\\' || character == '"' || character == '\n') out += '\\';
    out += character == '\n' ? 'n' : character;
  }
  return out + '"';
}

std::string number_text(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "+Inf" : "-Inf";
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

// Gathers each metric's samples, which the format wants together.
class Exposition {
 public:
  /// A name that ends in "_total" is a counter's. Without a value there is no sample.
  void add(const std::string& name, std::string_view help, const std::string& labels, const Tree& value) {
    if (!value.number()) return;
    auto& [head, lines] = families_[name];
    if (head.empty()) {
      head = text("# HELP ", name, " ", help, "\n# TYPE ", name,
                  name.ends_with("_total") ? " counter\n" : " gauge\n");
    }
    const auto* whole = value.as<int64_t>();
    lines += text(name, labels.empty() ? "" : text("{", labels, "}"), " ",
                  whole != nullptr ? text(*whole) : number_text(value.number().value_or(0)), "\n");
  }

  void add(const Exposition& other) {
    for (const auto& [name, family] : other.families_) {
      families_[name].head = family.head;
      families_[name].lines += family.lines;
    }
  }

  std::string content() const {
    std::string all;
    for (const auto& family : families_) all += family.second.head + family.second.lines;
    return all;
  }

 private:
  struct Family {
    std::string head;
    std::string lines;
  };

  std::map<std::string, Family> families_;
};

struct FromSummary {
  const char* key;
  const char* metric;
  const char* help;
};

constexpr std::array<FromSummary, 10> kFromSummary = {{
    {"rounds", "redpoll_rounds_total", "Rounds that have closed."},
    {"total_rounds", "redpoll_planned_rounds", "Rounds after which the job is finished."},
    {"updates", "redpoll_updates_total", "Updates that were accepted."},
    {"refused", "redpoll_refused_updates_total", "Updates that were misshapen, not finite or out of range."},
    {"accuracy", "redpoll_accuracy_ratio", "Accuracy of the latest version that was scored."},
    {"best_accuracy", "redpoll_best_accuracy_ratio", "The highest accuracy of any version."},
    {"loss", "redpoll_evaluation_loss", "Loss of the latest version that was scored."},
    {"train_loss", "redpoll_train_loss", "Mean loss on the devices in the last round."},
    {"bytes_up", "redpoll_uploaded_bytes_total", "Bytes of updates from devices."},
    {"bytes_down", "redpoll_downloaded_bytes_total", "Bytes of models sent to devices."},
}};

void add_published(Exposition& out, const std::string& labels, const Tree& published) {
  out.add("redpoll_published_version", "The version that is published for all devices.", labels,
          *published.find("version"));
  const Tree* candidate = published.find_non_null("candidate");
  if (candidate == nullptr) return;
  out.add("redpoll_candidate_version", "The version that is offered to a share of devices.", labels,
          *candidate->find("version"));
  out.add("redpoll_candidate_share_ratio", "That share.", labels, *candidate->find("share"));
}

void add_job(Exposition& out, ServedJob& job, const Jobs& jobs, Time now) {
  // Prometheus keeps the label "job" for the target that it scrapes.
  const std::string labels =
      text(label("job_name", job.record().name), ",", label("job_id", job.record().id));
  const Tree summary = summary_of(job, jobs, now);
  for (const FromSummary& figure : kFromSummary)
    out.add(figure.metric, figure.help, labels, *summary.find(figure.key));
  out.add("redpoll_job_status", "Always 1; the labels give the job's status, and the reason for it.",
          text(labels, ",", label("status", *summary.find_as<std::string>("status")), ",",
               label("reason", *summary.find_as<std::string>("reason"))),
          1);
  add_published(out, labels, *summary.find("published"));

  const JobState state = job.state();
  out.add("redpoll_round_updates", "Updates in the open round.", labels, state.round.updates);
  out.add("redpoll_open_tasks", "Training tasks that devices hold.", labels, state.tasks[TaskState::kOpen]);
  out.add("redpoll_free_places", "Training tasks that devices could have now.", labels, job.free_slots());
  out.add("redpoll_enrolled_devices", "Devices with a credential.", labels, job.store().enrolled_devices());
  out.add("redpoll_pending_scores", "Versions that wait to be scored.", labels, pending_scores(job).size());
  out.add("redpoll_last_progress_timestamp_seconds",
          "When an update was last accepted, or the job was started.", labels,
          std::chrono::duration<double>(state.last_progress).count());
  for (const FunnelCount& row : job.store().counts()) {
    const auto [platform, app_version] = split_cohort(row.cohort);
    out.add("redpoll_funnel_events_total",
            "Steps from check-in to accepted update, and the ways to drop out.",
            text(labels, ",", label("event", row.event), ",", label("platform", platform), ",",
                 label("app_version", app_version)),
            row.count);
  }
}

// Nothing where there is no /proc.
std::optional<int64_t> resident_bytes() {
  const Result<Bytes> file = read_file("/proc/self/statm", 1 << 10);
  if (!file.ok()) return std::nullopt;
  std::string_view sizes = as_text(*file);
  sizes.remove_prefix(sizes.find(' ') + 1);
  int64_t pages = 0;
  std::from_chars(sizes.data(), sizes.data() + sizes.size(), pages);
  return pages * sysconf(_SC_PAGESIZE);
}

http::Response exposition_of(const std::vector<Exposition>& jobs, const Lanes& lanes) {
  Exposition out;
  for (const Exposition& job : jobs) out.add(job);
  out.add("redpoll_storage_healthy", "0 while the server cannot store anything, and otherwise 1.", "",
          lanes.has_storage_trouble() ? 0 : 1);
  out.add("process_cpu_seconds_total", "Processor time that the server has used.", "",
          static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  out.add("process_resident_memory_bytes", "Memory that the server holds.", "", resident_bytes());
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = {http::share(out.content())}};
}

}  // namespace

Answer metrics(const Call& call) {
  const Lanes& lanes = call.lanes;
  const auto look = [&lanes](ServedJob& job, Jobs& jobs, Time now) {
    Exposition out;
    const Lanes::Listed latest = lanes.find(job.record().name);
    if (latest && latest->record.key == job.record().key) add_job(out, job, jobs, now);
    return out;
  };
  return from_every_job<Exposition>(
      call, look, [&lanes](const std::vector<Exposition>& jobs) { return exposition_of(jobs, lanes); });
}

}  // namespace redpoll::admin

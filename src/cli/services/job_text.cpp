#include "cli/services/job_text.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "cli/output/entries.h"
#include "cli/output/format.h"
#include "cli/output/score_text.h"
#include "cli/output/statistics_text.h"
#include "device/data/tables/names.h"
#include "device/data/tables/table_inputs.h"
#include "services/server/core/signing.h"

namespace redpoll {
namespace {

constexpr size_t kMaxCohortColumns = 4;

// The funnel's events, in the order that a device meets them. An event's outcomes are indented below it.
constexpr std::array<std::string_view, 48> kFunnel = {"unauthorized",
                                                      "revoked",
                                                      "malformed",
                                                      "origin_refused",
                                                      "unknown_key",
                                                      "enrolment_rate",
                                                      "enrolment_full",
                                                      "too_many_devices",
                                                      "token_expired",
                                                      "enrolled",
                                                      "check_in",
                                                      "  ineligible",
                                                      "  round_full",
                                                      "  took_part",
                                                      "  too_soon",
                                                      "  used",
                                                      "  paused",
                                                      "  job_over",
                                                      "  task_again",
                                                      "  evaluation_task",
                                                      "  task",
                                                      "    accepted",
                                                      "      weight_limited",
                                                      "    misshapen",
                                                      "    not_finite",
                                                      "    out_of_range",
                                                      "    outlier",
                                                      "    declined",
                                                      "      declined_no_data",
                                                      "      declined_memory",
                                                      "      declined_disk",
                                                      "      declined_unsupported",
                                                      "      declined_diverged",
                                                      "      declined_out_of_range",
                                                      "      declined_refused",
                                                      "      declined_privacy_limit",
                                                      "      declined_no_change",
                                                      "      declined_failed",
                                                      "    returned",
                                                      "    expired",
                                                      "    surplus",
                                                      "    stale",
                                                      "repeated",
                                                      "late",
                                                      "unknown_task",
                                                      "spoiled_round",
                                                      "failed_step",
                                                      "evaluation_accepted"};

std::optional<double> number_at(const Tree& table, std::string_view key) {
  return tree_at(table, key).number();
}

const Tree::Table& entries_at(const Tree& table, std::string_view key) {
  static const Tree::Table kNone;
  const auto* entries = table.find_as<Tree::Table>(key);
  return entries == nullptr ? kNone : *entries;
}

std::string rough_duration(double seconds) {
  if (seconds < 60) return decimals(std::max(1.0, seconds), 0) + " s";
  if (seconds < 3600) return decimals(seconds / 60, 0) + " min";
  return seconds < 1e9 ? time_span(seconds) : "decades";
}

std::string ago(const Tree& status, double time_ms) {
  return rough_duration((number_at(status, "time_ms").value_or(0) - time_ms) / 1000) + " ago";
}

std::string time_left(const Tree& job) {
  const std::optional<double> seconds = number_at(job, "seconds_left");
  return seconds && text_at(job, "status") == "running" ? rough_duration(*seconds) : "";
}

void add_scores(PrintedRows& rows, const Tree& status) {
  const std::string at = text(" at ", version_word(status), " ");
  const auto at_round = [&](std::string_view key) { return at + grouped(count_at(status, key)); };
  if (const std::optional<double> accuracy = number_at(status, "accuracy")) {
    rows.push_back({"accuracy", text(percent(*accuracy), at_round("scored_version"), " (highest ",
                                     percent(number_at(status, "best_accuracy").value_or(0)), ")")});
  }
  std::vector<std::string> losses;
  if (const auto loss = number_at(status, "loss")) losses.push_back(decimals(*loss, 4) + " in evaluation");
  if (const auto loss = number_at(status, "train_loss"))
    losses.push_back(decimals(*loss, 4) + " in training");
  if (!losses.empty()) rows.push_back({"loss", join(losses)});
  add_further_metrics(rows, tree_at(status, "metrics"));
  const std::vector<std::string> built_in = metric_names();
  for (const auto& [name, value] : entries_at(status, "metrics")) {
    if (std::ranges::count(built_in, name) == 0 && value.number())
      rows.push_back({printable(name), decimals(*value.number(), 4)});
  }
  const Tree& on_devices = tree_at(status, "device_score");
  if (on_devices.find("rounds") != nullptr) {
    rows.push_back({"on devices", text(noisy_score_text(on_devices, ""), " up to ", version_word(status), " ",
                                       grouped(count_at(on_devices, "version")))});
  } else if (const std::optional<double> loss = number_at(on_devices, "loss")) {
    const std::optional<double> accuracy = number_at(on_devices, "accuracy");
    rows.push_back({"on devices", text(accuracy ? text("accuracy ", percent(*accuracy), ", ") : "", "loss ",
                                       decimals(*loss, 4), at, grouped(count_at(on_devices, "version")),
                                       ", from ", counted(count_at(on_devices, "devices"), "device"))});
    const Tree& spread = tree_at(on_devices, "accuracy_spread");
    if (const std::optional<double> low = number_at(spread, "p10"))
      rows.back()[1] +=
          text("; 8 in 10 have ", percent(*low), " to ", percent(number_at(spread, "p90").value_or(0)));
  }
  add_best(rows, status, "best_version");
  const std::span<const Tree> pending = list_at(status, "pending_scores");
  if (!pending.empty())
    rows.push_back({"scores", counted(std::ssize(pending), "version") + " still to be scored"});
  if (const std::string failure = failure_text(status); !failure.empty())
    rows.push_back({"evaluation", failure});
}

PrintedRows facts_of(const Tree& status) {
  PrintedRows rows;
  if (status.find("statistics") == nullptr) add_scores(rows, status);
  if (count_at(status, "version") > count_at(status, "rounds"))
    rows.push_back(
        {"version", text(grouped(count_at(status, "version")), ", after ",
                         counted(count_at(status, "version") - count_at(status, "rounds"), "rollback"))});
  if (const std::string published = published_text(status); !published.empty())
    rows.push_back({"published", published});
  for (const Tree& signature : list_at(status, "signatures")) {
    const int64_t expires = count_at(signature, "expires_ms");
    rows.push_back({"signed by", text(text_at(signature, "key"),
                                      expires > count_at(status, "time_ms") ? ", until " : ", expired on ",
                                      expiry_text(expires / 1000))});
  }
  add_privacy(rows, tree_at(status, "privacy"));
  rows.push_back({"updates", text(grouped(count_at(status, "updates")), " accepted, ",
                                  grouped(count_at(status, "refused")), " refused, ",
                                  grouped(count_at(tree_at(status, "round"), "open_tasks")), " on the way")});
  const std::optional<double> check_in = number_at(status, "last_check_in_ms");
  rows.push_back({"devices", text(grouped(count_at(status, "enrolled_devices")), " enrolled",
                                  check_in ? ", last check-in " + ago(status, *check_in) : "")});
  if (const std::string trouble = text_at(tree_at(status, "jwt_keys"), "trouble"); !trouble.empty())
    rows.push_back({"JWT keys", text("cannot be read, so any earlier ones stay in use: ", trouble)});
  if (const Result<DataDescription> columns = description_from(tree_at(status, "columns")); columns.ok())
    rows.push_back(
        {"columns", text(features_text(columns->features), "; labels: ", some_of(columns->labels))});
  rows.push_back({"traffic", text(byte_size(count_at(status, "bytes_up")), " up, ",
                                  byte_size(count_at(status, "bytes_down")), " down")});
  for (const char* key : {"storage_trouble", "damage", "model_sha256", "id"}) {
    if (!text_at(status, key).empty()) rows.push_back({key, text_at(status, key)});
  }
  return rows;
}

// The cohorts with the most check-ins; none if there is only one, which would repeat the totals.
std::vector<const Tree*> cohorts_of(const Tree& status) {
  const auto check_ins = [](const Tree* cohort) { return count_at(tree_at(*cohort, "funnel"), "check_in"); };
  std::vector<const Tree*> cohorts;
  for (const Tree& cohort : list_at(status, "cohorts")) {
    if (check_ins(&cohort) > 0) cohorts.push_back(&cohort);
  }
  std::ranges::stable_sort(cohorts, std::greater(), check_ins);
  cohorts.resize(cohorts.size() < 2 ? 0 : std::min(cohorts.size(), kMaxCohortColumns));
  return cohorts;
}

std::string funnel_text(const Tree& status) {
  const std::vector<const Tree*> cohorts = cohorts_of(status);
  PrintedRows rows;
  if (!cohorts.empty()) rows.push_back({"", "all"});
  for (const Tree* cohort : cohorts)
    rows[0].push_back(text(text_at(*cohort, "platform"), " ", text_at(*cohort, "app_version")));

  const auto funnel_line_of = [](const auto& entry) {
    return std::ranges::find(kFunnel, entry.first,
                             [](std::string_view row) { return row.substr(row.find_first_not_of(' ')); });
  };
  Tree::Table events = entries_at(status, "funnel");
  if (events.empty()) return "";
  std::ranges::stable_sort(events, {}, funnel_line_of);
  for (const auto& entry : events) {
    const auto* line = funnel_line_of(entry);
    rows.push_back({line == kFunnel.end() ? entry.first : std::string(*line),
                    grouped(count_at(tree_at(status, "funnel"), entry.first))});
    for (const Tree* cohort : cohorts) {
      const int64_t count = count_at(tree_at(*cohort, "funnel"), entry.first);
      rows.back().push_back(count == 0 ? "-" : grouped(count));
    }
  }
  return "\nFrom check-in to update\n" + table(rows, "l" + std::string(kMaxCohortColumns + 1, 'r'));
}

std::string complaints_text(const Tree& status) {
  PrintedRows rows;
  for (const auto& [event, complaint] : entries_at(status, "complaints")) {
    const std::string device = text_at(complaint, "device");
    rows.push_back({event, ago(status, number_at(complaint, "time_ms").value_or(0)),
                    device.empty() ? "" : quote(device), text_at(complaint, "detail")});
  }
  return rows.empty() ? "" : "\nThe latest of each trouble\n" + table(rows, "lrll");
}

std::string utc_time(const Tree& entry) {
  const std::time_t seconds = count_at(entry, "time_ms") / 1000;
  std::tm parts{};
  std::array<char, 32> written{};
  if (gmtime_r(&seconds, &parts) == nullptr) return "";
  return {written.data(), std::strftime(written.data(), written.size(), "%Y-%m-%d %H:%M:%S", &parts)};
}

std::string event_table(std::span<const Tree> events) {
  PrintedRows rows{{"time (UTC)", "version", "event"}};
  for (const Tree& event : events)
    rows.push_back({utc_time(event), grouped(count_at(event, "version")), text_at(event, "summary")});
  return table(rows, "lrl");
}

std::string value_text(const Tree& value) {
  if (value.as<std::monostate>() != nullptr) return "not set";
  return value.as<std::string>() != nullptr ? *value.as<std::string>() : to_json(value);
}

bool waits_for_round(const Tree& setting) {
  const bool* waits = setting.find_as<bool>("waits");
  return waits != nullptr && *waits;
}

std::vector<std::string> row_of_setting(const Tree& setting) {
  const std::string next = text(", and ", value_text(tree_at(setting, "pending")), " after the open round");
  return {text_at(setting, "key"),
          value_text(tree_at(setting, "value")) + (waits_for_round(setting) ? next : "")};
}

std::string notes_on(const Tree& version, const Tree& versions) {
  const std::optional<double> number = number_at(version, "version");
  const Tree& published = tree_at(versions, "published");
  std::vector<std::string> notes;
  if (number == number_at(versions, "latest")) notes.emplace_back("latest");
  if (number == number_at(versions, "best")) notes.emplace_back("best");
  if (number == number_at(published, "version")) notes.emplace_back("published");
  if (number == number_at(tree_at(published, "candidate"), "version")) notes.emplace_back("candidate");
  if (number_at(version, "rollback_to"))
    notes.push_back(text("rollback to ", count_at(version, "rollback_to")));
  return join(notes);
}

}  // namespace

std::string versions_text(const Tree& versions) {
  const std::span<const Tree> all = list_at(versions, "versions");
  std::vector<std::string> metrics;
  for (const Tree& version : all) {
    for (const auto& [name, value] : entries_at(version, "metrics")) {
      const bool is_main = name == "accuracy" || name == "loss" || name == "device_accuracy" ||
                           name == "device_loss" || name == text_at(versions, "best_metric");
      if (is_main && value.number() && std::ranges::count(metrics, name) == 0) metrics.push_back(name);
    }
  }
  PrintedRows rows{{"version", "time (UTC)"}};
  rows[0].insert(rows[0].end(), metrics.begin(), metrics.end());
  for (const Tree& version : all) {
    rows.push_back({text(count_at(version, "version")), utc_time(version)});
    for (const std::string& name : metrics) {
      const std::optional<double> value = number_at(tree_at(version, "metrics"), name);
      rows.back().push_back(value ? decimals(*value, 4) : "-");
    }
    rows.back().push_back(notes_on(version, versions));
  }
  return table(rows, "rl" + std::string(metrics.size(), 'r') + "l");
}

std::string events_text(const Tree& events) {
  const std::span<const Tree> all = list_at(events, "events");
  return all.empty() ? "The job has no events.\n" : event_table(all);
}

std::string settings_text(const Tree& settings) {
  PrintedRows rows;
  for (const Tree& setting : list_at(settings, "settings")) rows.push_back(row_of_setting(setting));
  return rows.empty() ? "The job has ended for good, and none of its keys can change.\n" : table(rows);
}

std::string steering_text(const Tree& events, const Tree& settings) {
  constexpr size_t kMaxEvents = 5;
  const std::span<const Tree> all = list_at(events, "events");
  PrintedRows waiting;
  for (const Tree& setting : list_at(settings, "settings")) {
    if (waits_for_round(setting)) waiting.push_back(row_of_setting(setting));
  }
  return text(
      all.empty() ? "" : "\nThe latest events\n" + event_table(all.last(std::min(all.size(), kMaxEvents))),
      waiting.empty() ? "" : "\nChanges that wait\n" + table(waiting));
}

std::string published_text(const Tree& reply) {
  const Tree& published = tree_at(reply, "published");
  const Tree& candidate = tree_at(published, "candidate");
  std::vector<std::string> parts;
  if (number_at(published, "version")) parts.push_back(text("version ", count_at(published, "version")));
  if (const std::optional<double> share = number_at(candidate, "share"))
    parts.push_back(text("version ", count_at(candidate, "version"), " to ", 100 * *share, "% of devices"));
  return join(parts, ", and ");
}

std::string progress_of(const Tree& job) {
  return text(grouped(count_at(job, "rounds")), " of ", counted(count_at(job, "total_rounds"), "round"));
}

std::string failure_text(const Tree& status) {
  const Tree& failure = tree_at(status, "evaluation_failure");
  if (failure.as<Tree::Table>() == nullptr) return "";
  return text("version ", count_at(failure, "version"),
              " could not be scored: ", text_at(failure, "message"));
}

std::string list_text(std::span<const Tree> jobs) {
  if (jobs.empty()) return "The server has no jobs; `redpoll job submit` gives it one.\n";
  PrintedRows rows{{"name", "status", "rounds", "updates", "accuracy", "time left", "id"}};
  for (const Tree& job : jobs) {
    const std::optional<double> accuracy = number_at(job, "accuracy");
    const std::string status = text_at(job, "status");
    const std::string reason = text_at(job, "reason");
    rows.push_back({text_at(job, "name"), reason == status ? status : text(status, " (", reason, ")"),
                    text(grouped(count_at(job, "rounds")), "/", grouped(count_at(job, "total_rounds"))),
                    grouped(count_at(job, "updates")), accuracy ? percent(*accuracy) : "-",
                    time_left(job).empty() ? "-" : time_left(job), text_at(job, "id")});
  }
  return table(rows, "llrrrrl");
}

std::string status_text(const Tree& status) {
  const std::string left = time_left(status);
  const std::string headline = text(text_at(status, "name"), ": ", text_at(status, "status"), ", ",
                                    progress_of(status), left.empty() ? "" : text(", about ", left, " left"));
  return text(printable(headline), "\n", printable(text_at(status, "explanation")), "\n\n",
              table(facts_of(status)), funnel_text(status), complaints_text(status), statistics_text(status));
}

}  // namespace redpoll

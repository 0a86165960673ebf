#include "services/server/core/job_parts/device_activity.h"

#include <algorithm>

#include "host/job/eligibility.h"
#include "services/common/log.h"
#include "services/server/core/funnel.h"

namespace redpoll {
namespace {

constexpr std::string_view kActivityNote = "sightings";

std::string_view funnel_event(const Reply& reply, bool is_new) {
  switch (reply.verdict) {
    case Verdict::kTask:
      if (!is_new) return funnel::kTaskAgain;
      return reply.task->kind == TaskKind::kTrain ? funnel::kTask : funnel::kEvaluationTask;
    case Verdict::kRoundFull: return funnel::kRoundFull;
    case Verdict::kTookPart: return funnel::kTookPart;
    case Verdict::kTooSoon: return funnel::kTooSoon;
    case Verdict::kUsed: return funnel::kUsed;
    case Verdict::kPaused: return funnel::kPaused;
    default: return funnel::kJobOver;
  }
}

std::string end_of(const TaskRow& row) {
  return text(row.kind == TaskKind::kTrain ? "" : funnel::kEvaluation, name_of(row.state));
}

const std::string* sender_of_result(const Event& event) {
  if (const auto* upload = std::get_if<Upload>(&event)) return &upload->device;
  const auto* report = std::get_if<ScoreReport>(&event);
  return report == nullptr ? nullptr : &report->device;
}

}  // namespace

void DeviceActivity::count(const Event& event, const Decision& decision, Time now) {
  const Reply& reply = decision.reply;
  if (const auto* check_in = std::get_if<CheckIn>(&event)) {
    count_check_in(check_in->cohort, now);
    store_.count(funnel_event(reply, !decision.changes.tasks.empty()), check_in->cohort);
  } else if (!reply.detail.empty()) {
    complain(end_of(*reply.task), reply.task->cohort, {now, reply.task->device, reply.detail});
  } else if (!decision.changes.tasks.empty()) {
    for (const TaskRow& row : decision.changes.tasks) {
      store_.count(end_of(row), row.cohort);
      if (row.state == TaskState::kExpired || row.state == TaskState::kStale)
        remember(end_of(row), {now, row.device});
    }
  } else if (const std::string* device = sender_of_result(event)) {
    const std::string cohort = reply.task ? reply.task->cohort : funnel::cohort_of({});
    if (reply.verdict == Verdict::kUnknownTask)
      return complain(funnel::kUnknownTask, cohort, {now, *device, "the device holds no such task"});
    const bool is_late = reply.task && reply.task->state != TaskState::kAccepted;
    store_.count(is_late ? funnel::kLate : funnel::kRepeated, cohort);
    if (is_late) remember(funnel::kLate, {now, *device});
  }
  for (const Changes::Notice& notice : decision.changes.notices)
    complain(notice.event, "", {now, notice.device, notice.detail});
}

void DeviceActivity::complain(std::string_view event, const std::string& cohort, Complaint complaint) {
  store_.count(event, cohort);
  log_event(
      event == funnel::kIneligible ? LogLevel::kDebug : LogLevel::kWarning, event,
      {{"job", registration_.record().name}, {"device", complaint.device}, {"detail", complaint.detail}});
  remember(event, std::move(complaint));
}

std::optional<std::string> DeviceActivity::check_eligibility(const std::string& device,
                                                             const protocol::DeviceInfo& info, Time now) {
  std::optional<std::string> unmet = unmet_requirement(registration_.job().serving.require, info);
  if (!unmet || is_over(store_.state().phase)) return std::nullopt;
  const std::string cohort = funnel::cohort_of(info);
  count_check_in(cohort, now);
  complain(funnel::kIneligible, cohort, {now, device, *unmet});
  return unmet;
}

void DeviceActivity::count_check_in(const std::string& cohort, Time now) {
  store_.count(funnel::kCheckIn, cohort);
  last_check_in_ = now;
  has_news_ = true;
}

void DeviceActivity::remember(std::string_view event, Complaint complaint) {
  std::map<std::string, Occurrence>& devices = occurrences_[std::string(event)];
  const auto [found, is_new] = devices.try_emplace(complaint.device, Occurrence{complaint.time});
  if (!is_new) found->second = {.time = complaint.time, .is_repeated = true};
  if (std::ssize(devices) > kMaxDevices)
    devices.erase(std::ranges::min_element(devices, {}, [](const auto& entry) { return entry.second.time; }));
  complaints_[std::string(event)] = std::move(complaint);
  has_news_ = true;
}

Prevalence DeviceActivity::prevalence(std::string_view event, Time since, Time now) const {
  // A complaint of a minute ago weighs half as much as one of this moment, and one of an hour ago a sixtieth.
  constexpr std::chrono::duration<double> kHalfWeight = std::chrono::minutes(1);
  Prevalence found;
  const auto devices = occurrences_.find(event);
  if (devices == occurrences_.end()) return found;
  for (const auto& [device, occurrence] : devices->second) {
    if (occurrence.time < since) continue;
    ++found.devices;
    found.weight += 1 / (1 + std::chrono::abs(now - occurrence.time) / kHalfWeight);
    found.is_repeated |= occurrence.is_repeated;
  }
  return found;
}

void DeviceActivity::merge(const Tree& stored) {
  if (const auto* time = stored.find_as<int64_t>("check_in"); time != nullptr && Time(*time) > last_check_in_)
    last_check_in_ = Time(*time);
  const auto* all = stored.find_as<Tree::Table>("complaints");
  if (all == nullptr) return;
  for (const auto& [event, fields] : *all) {
    const auto* time = fields.find_as<int64_t>("time");
    const auto* device = fields.find_as<std::string>("device");
    const auto* detail = fields.find_as<std::string>("detail");
    if (time == nullptr || device == nullptr || detail == nullptr || Time(*time) <= complaints_[event].time)
      continue;
    remember(event, {Time(*time), *device, *detail});
  }
}

void DeviceActivity::share(Database& database) {
  const int64_t job = registration_.record().key;
  const bool has_own_news = has_news_;
  if (has_own_news) database.lock();
  const std::string note = read_note(database, job, kActivityNote).value_or("{}");
  if (const Result<Tree> stored = parse_json(note, note.size()); stored.ok()) merge(*stored);
  has_news_ = false;
  if (!has_own_news) return;
  Tree::Table all;
  for (const auto& [event, one] : complaints_)
    all.emplace_back(event,
                     Tree::Table{{"time", one.time.count()}, {"device", one.device}, {"detail", one.detail}});
  write_note(database.lock(), job, kActivityNote,
             to_json(Tree::Table{{"check_in", last_check_in_ ? Tree(last_check_in_->count()) : Tree()},
                                 {"complaints", std::move(all)}}));
}

}  // namespace redpoll

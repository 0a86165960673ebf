#include "services/server/core/device_activity.h"

#include <algorithm>

#include "services/server/store/notes.h"

namespace redpoll {
namespace {

constexpr std::string_view kSightingsNote = "sightings";

}  // namespace

void Sightings::check_in(Time now) {
  last_check_in_ = now;
  has_news_ = true;
}

void Sightings::complain(std::string_view event, Complaint complaint) {
  note(event, complaint.device, complaint.time);
  complaints_[std::string(event)] = std::move(complaint);
  has_news_ = true;
}

void Sightings::note(std::string_view event, const std::string& device, Time time) {
  std::map<std::string, Complainer>& devices = complainers_[std::string(event)];
  const auto [found, is_new] = devices.try_emplace(device, Complainer{time});
  if (!is_new) found->second = {time, true};
  if (std::ssize(devices) > kMostDevices)
    devices.erase(std::ranges::min_element(devices, {}, [](const auto& entry) { return entry.second.time; }));
}

Prevalence Sightings::prevalence(std::string_view event, Time since, Time now) const {
  // A complaint of a minute ago weighs half as much as one of this moment, and one of an hour ago a sixtieth.
  constexpr std::chrono::duration<double> kHalfWeight = std::chrono::minutes(1);
  Prevalence found;
  const auto devices = complainers_.find(event);
  if (devices == complainers_.end()) return found;
  for (const auto& [device, complainer] : devices->second) {
    if (complainer.time < since) continue;
    ++found.devices;
    found.weight += 1 / (1 + std::chrono::abs(now - complainer.time) / kHalfWeight);
    found.is_repeated |= complainer.is_repeated;
  }
  return found;
}

void Sightings::merge(const Tree& stored) {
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
    complaints_[event] = {Time(*time), *device, *detail};
    note(event, *device, Time(*time));
  }
}

void Sightings::share(Database& database, int64_t job) {
  if (has_news_) database.take_turn();
  const std::string note = read_note(database, job, kSightingsNote).value_or("{}");
  if (const Result<Tree> stored = parse_json(note, note.size()); stored.ok()) merge(*stored);
  if (!std::exchange(has_news_, false)) return;
  Tree::Table all;
  for (const auto& [event, one] : complaints_)
    all.emplace_back(event,
                     Tree::Table{{"time", one.time.count()}, {"device", one.device}, {"detail", one.detail}});
  write_note(database, job, kSightingsNote,
             to_json(Tree::Table{{"check_in", last_check_in_ ? Tree(last_check_in_->count()) : Tree()},
                                 {"complaints", std::move(all)}}));
}

}  // namespace redpoll

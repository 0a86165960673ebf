#include "server/sightings.h"

#include "server/store/notes.h"

namespace redpoll {
namespace {

constexpr std::string_view kSightingsNote = "sightings";

}  // namespace

void Sightings::check_in(Time now) {
  last_check_in_ = now;
  has_news_ = true;
}

void Sightings::complain(std::string_view event, Complaint complaint) {
  complaints_[std::string(event)] = std::move(complaint);
  has_news_ = true;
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
    if (time != nullptr && device != nullptr && detail != nullptr && Time(*time) > complaints_[event].time)
      complaints_[event] = {Time(*time), *device, *detail};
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

#include "services/server/core/publication.h"

#include <algorithm>

#include "base/random.h"

namespace redpoll {
namespace {

constexpr std::string_view kPublicationNote = "publication";
constexpr std::string_view kFinalVersionsNote = "final_versions";  // offered unasked, before a reopening

Result<std::vector<int64_t>> versions_in(const Tree& note, std::string_view key) {
  const auto* list = note.find_as<Tree::List>(key);
  if (list == nullptr) return invalid(quote(key), " is missing");
  std::vector<int64_t> versions;
  for (const Tree& item : *list) {
    if (item.as<int64_t>() == nullptr) return invalid(quote(key), " is no list of versions");
    versions.push_back(*item.as<int64_t>());
  }
  return versions;
}

Result<Publication> decode_publication(std::string_view json) {
  const Tree note = RP_TRY(parse_json(json, json.size()));
  Publication publication;
  publication.for_all = RP_TRY(versions_in(note, "for_all"));
  publication.ever = RP_TRY(versions_in(note, "ever"));
  if (const Tree* candidate = note.find_non_null("candidate")) {
    const int64_t version = RP_TRY(candidate->integer("version"));
    publication.candidate = {version, RP_TRY(candidate->real("share"))};
  }
  return publication;
}

Tree tree_of_candidate(const std::optional<Publication::Candidate>& candidate) {
  if (!candidate) return {};
  return Tree::Table{{"version", candidate->version}, {"share", candidate->share}};
}

std::string encode_publication(const Publication& publication) {
  return to_json(Tree::Table{{"for_all", publication.for_all},
                             {"candidate", tree_of_candidate(publication.candidate)},
                             {"ever", publication.ever}});
}

}  // namespace

std::optional<int64_t> Publication::version() const {
  return for_all.empty() ? std::nullopt : std::optional(for_all.back());
}

bool Publication::has_candidate_for(std::string_view job_id, std::string_view device) const {
  return candidate &&
         Random(RandomKey().with("published").with(job_id).with(device)).uniform() < candidate->share;
}

void Publication::publish(int64_t published, double share) {
  if (share > 0 && std::ranges::count(ever, published) == 0) ever.push_back(published);
  if (share >= 1) {
    // After going back to an earlier version, those that followed it never come back by themselves.
    for_all.erase(std::ranges::find(for_all, published), for_all.end());
    for_all.push_back(published);
    return candidate.reset();
  }
  if (share <= 0 || version() == published) std::erase(for_all, published);
  if (share > 0) candidate = {published, share};
  if (share <= 0 && candidate && candidate->version == published) candidate.reset();
}

Tree Publication::view() const {
  return Tree::Table{{"version", version()}, {"candidate", tree_of_candidate(candidate)}};
}

Result<Publication> publication_of(const JobStore& store) {
  const std::optional<std::string> note = store.note(kPublicationNote);
  if (!note) {
    const JobState state = store.state();
    const Result<Publication> earlier = decode_publication(store.note(kFinalVersionsNote).value_or(""));
    Publication unasked = earlier.ok() ? *earlier : Publication();
    if (state.phase == Phase::kFinished) unasked.publish(state.version, 1);
    return unasked;
  }
  Result<Publication> publication = decode_publication(*note);
  if (publication.ok()) return publication;
  return Error{ErrorKind::kIo,
               "the record of what the job has published is damaged; publish a version again"};
}

void keep_final_version(const Transaction& transaction, JobStore& store) {
  if (!store.note(kPublicationNote))
    store.put_note(transaction, kFinalVersionsNote, encode_publication(publication_of(store).value()));
}

bool store_publication(const Transaction& transaction, JobStore& store, const Publication& publication) {
  const std::string note = encode_publication(publication);
  if (store.note(kPublicationNote) == note) return false;
  store.put_note(transaction, kPublicationNote, note);
  return true;
}

}  // namespace redpoll

#include "device/runner/state/stored_programs.h"

#include <utility>

namespace redpoll::sdk {
namespace {

constexpr const char* kProgram = "program";
constexpr const char* kCandidate = "program-next";

}  // namespace

std::optional<Bytes> StoredPrograms::find(const std::string& tag) {
  std::optional<Record> stored = records_.find(kProgram);
  has_other_ = stored && stored->note("file") != tag;
  if (has_other_) stored = records_.find(kCandidate);
  const bool is_found = stored && stored->note("file") == tag;
  is_candidate_ = has_other_ && is_found;
  return is_found ? std::optional(std::move(stored->content)) : std::nullopt;
}

void StoredPrograms::add(const std::string& tag, Bytes& program) {
  is_candidate_ = has_other_;
  records_.tolerate(
      records_.write(is_candidate_ ? kCandidate : kProgram, Tree::Table{{"file", tag}}, program));
}

void StoredPrograms::settle(bool has_run) {
  if (!std::exchange(is_candidate_, false)) return;
  if (std::optional<Record> candidate = has_run ? records_.find(kCandidate) : std::nullopt)
    records_.tolerate(records_.write(kProgram, candidate->notes, candidate->content));
  records_.tolerate(records_.remove(kCandidate));
}

void StoredPrograms::forget() {
  for (const char* key : {kProgram, kCandidate}) records_.tolerate(records_.remove(key));
}

}  // namespace redpoll::sdk

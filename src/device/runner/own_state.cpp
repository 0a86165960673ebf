#include "device/runner/own_state.h"

#include "formats/safetensors.h"

namespace redpoll::sdk {
namespace {

constexpr const char* kCurrent = "private";
constexpr const char* kProposed = "private-next";

}  // namespace

Result<NamedTensors> OwnState::read(const std::string& job_id) {
  const std::optional<Record> stored = RP_TRY(records_.read(kCurrent));
  const std::optional<Record>& record = stored ? stored : current_;
  if (!record || record->note("job_id") != job_id) return NamedTensors();
  return read_safetensors(record->content);
}

Status OwnState::propose(const std::string& job_id, const NamedTensors& tensors) {
  if (tensors.empty()) return {};
  Record record{Tree::Table{{"job_id", job_id}}, write_safetensors(tensors)};
  if (records_.has_storage()) return records_.write(kProposed, record.notes, record.content);
  proposed_ = std::move(record);
  return {};
}

Status OwnState::settle(bool is_accepted) {
  if (std::optional<Record> held = std::exchange(proposed_, std::nullopt); held && is_accepted)
    current_ = std::move(held);
  std::optional<Record> stored = RP_TRY(records_.read(kProposed));
  if (!stored) return {};
  if (is_accepted) RP_TRY(records_.write(kCurrent, stored->notes, stored->content));
  return records_.remove(kProposed);
}

}  // namespace redpoll::sdk

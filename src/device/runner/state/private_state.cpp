#include "device/runner/state/private_state.h"

#include "device/formats/safetensors.h"
#include "device/runner/state/job_records.h"

namespace redpoll::sdk {
namespace {

Result<NamedTensors> tensors_in(const std::optional<Record>& record, const std::string& job_id) {
  if (!record || record->note("job_id") != job_id) return NamedTensors();
  return read_safetensors(record->content);
}

}  // namespace

Result<NamedTensors> PrivateState::read(const std::string& job_id) {
  const std::optional<Record> stored = RP_TRY(records_.read(key_for_job(kPrivate, job_id)));
  return tensors_in(stored ? stored : current_, job_id);
}

Result<NamedTensors> PrivateState::read_earlier(const std::string& earlier, const std::string& job_id) {
  Records records = records_;
  if (host_.storage_of_job) {
    records =
        Records(host_.storage_of_job(earlier), [this](const Error& error) { records_.tolerate(error); });
    RP_TRY(migrate_job_records(records, earlier));
  }
  const std::string id = RP_TRY(find_private_job(records, earlier, job_id));
  if (id.empty()) return NamedTensors();
  return tensors_in(RP_TRY(records.read(key_for_job(kPrivate, id))), id);
}

Status PrivateState::propose(const std::string& job_id, const NamedTensors& tensors) {
  if (tensors.empty()) return {};
  Record record{Tree::Table{{"job_id", job_id}}, write_safetensors(tensors)};
  if (records_.has_storage())
    return records_.write(key_for_job(kProposedPrivate, job_), record.notes, record.content);
  proposed_ = std::move(record);
  return {};
}

Status PrivateState::settle(bool is_accepted) {
  if (std::optional<Record> held = std::exchange(proposed_, std::nullopt); held && is_accepted)
    current_ = std::move(held);
  const std::string proposed = key_for_job(kProposedPrivate, job_);
  std::optional<Record> stored = RP_TRY(records_.read(proposed));
  if (!stored) return {};
  if (is_accepted) {
    const std::string job_id = stored->note("job_id");
    RP_TRY(records_.write(key_for_job(kPrivate, job_id), stored->notes, stored->content));
    RP_TRY(note_private_job(records_, job_, job_id));
  }
  return records_.remove(proposed);
}

}  // namespace redpoll::sdk

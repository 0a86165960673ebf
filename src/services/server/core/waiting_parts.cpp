#include "services/server/core/waiting_parts.h"

namespace redpoll {
namespace {

class PartsInDatabase final : public WaitingParts {
 public:
  explicit PartsInDatabase(uint64_t budget) : budget_(budget) {}

  int64_t received(ServedJob& job, const PartedUpload& upload) override {
    return job.store().parts().received(upload);
  }

  Status append(ServedJob& job, const PartedUpload& upload, int64_t start, ByteView part) override {
    const Transaction transaction = job.lock();
    const PartRows rows = job.store().parts();
    if (start == 0) {
      rows.drop(transaction, upload.task);
      RP_TRY(check_parts_budget(static_cast<uint64_t>(rows.bytes_begun()), upload, budget_));
    }
    rows.append(transaction, upload, start, part);
    return {};
  }

  bool read(ServedJob& job, const PartedUpload& upload, std::span<std::byte> whole) override {
    return job.store().parts().read(upload, whole);
  }

  void drop(ServedJob& job, int64_t task) override { job.store().parts().drop(job.lock(), task); }

 private:
  uint64_t budget_;
};

}  // namespace

std::shared_ptr<WaitingParts> parts_in_database(uint64_t budget) {
  return std::make_shared<PartsInDatabase>(budget);
}

Status check_parts_budget(uint64_t begun, const PartedUpload& upload, uint64_t budget) {
  if (begun == 0 || begun + static_cast<uint64_t>(upload.bytes) <= budget) return {};
  return Error{ErrorKind::kIo, text("the updates that wait in parts are limited to ", budget, " bytes")};
}

}  // namespace redpoll

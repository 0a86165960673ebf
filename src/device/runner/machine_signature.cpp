// With `owner_keys`: an offer is checked before its files are fetched, and they before they are read.
#include <limits>

#include "device/protocol/json_messages.h"
#include "device/protocol/sha256.h"
#include "device/runner/machine.h"

namespace redpoll::sdk {

// A model that the device has kept was taken in time, and stays in use.
bool Runner::Machine::clear_offer(bool is_kept) {
  if (!pins_keys()) return true;
  // The client has read the same bytes, and `Runner::create` the same keys.
  const Tree reply = parse_json(as_text(task_.offer), protocol::kMaxOfferBytes).value();
  const Tree* offer = reply.find(options_.only_fetches ? "model" : task_.is_model_only ? "final" : "task");
  const int64_t now = is_kept ? std::numeric_limits<int64_t>::min() : clock().now().count() / 1000;
  task_.clearance =
      protocol::check_offer(task_.is_model_only ? protocol::Subject::kModel : protocol::Subject::kJob, *offer,
                            options_.job, protocol::read_owner_keys(options_.owner_keys).value(), now);
  return task_.clearance.reason == nullptr;
}

// A program that is stored or loaded was found by its checksum, which a server can match at will.
Status Runner::Machine::check_signed_files() {
  if (!pins_keys()) return {};
  if (!loaded_.model) program_sha256_ = sha256_of({{program_}});
  if (program_sha256_ != task_.clearance.program) {
    loaded_ = {};
    program_tag_.clear();
    programs_.forget();
    base_.clear();
    return invalid("its program is not what the owner has signed");
  }
  if (task_.is_model_only && sha256_of({{task_.payload}}) != task_.clearance.weights)
    return invalid("its weights are not what the owner has signed");
  return {};
}

// A folder's cache hashes a base only as it arrives, and other programs may write there.
Result<SharedBytes> Runner::Machine::checked_base() {
  SharedBytes base = RP_TRY(bases_->finish());
  if (!kHasFiles || !pins_keys() || id_of_base({base}) == task_.base->id) return base;
  base = {};  // Windows may not remove a file that is mapped
  bases_->drop();
  return invalid("the stored base is not what the owner has signed");
}

}  // namespace redpoll::sdk

// Taking a base, which comes before the job that names it.
#include "services/common/log.h"
#include "services/common/secrets.h"
#include "services/server/api/admin/admin_routes.h"

namespace redpoll::admin {
namespace {

Result<std::string> hash_in_path(const Call& call) {
  if (is_sha256(call.parameters[0])) return call.parameters[0];
  return invalid("a base is named by its SHA-256, as 64 hexadecimal digits in lower case");
}

http::Response base_receipt(const std::string& sha256, bool is_stored) {
  return reply_with(Tree::Table{{"sha256", sha256}, {"stored", is_stored}});
}

// Each batch of rows has a transaction of its own, so that the jobs go on between them.
Answer put_rows_from(uint64_t from, const std::string& sha256, const SharedBytes& base) {
  if (from == base.view.size()) {
    log_event(LogLevel::kInfo, "base_stored", {{"sha256", sha256}, {"bytes", base.view.size()}});
    return Answer::at_once(base_receipt(sha256, true));
  }
  return Answer::back([=](Jobs& jobs, Time /*now*/) {
    const uint64_t next = Bases::put_rows(jobs.lock(), sha256, base, from);
    return Answer::later(WorkQueue::kAdmin, [=] { return put_rows_from(next, sha256, base); });
  });
}

}  // namespace

// A damaged one counts as missing, so that sending it again mends it.
Answer look_for_base(const Call& call) {
  const std::string sha256 = RP_TRY(hash_in_path(call));
  const Result<SharedBytes> base = call.jobs.bases().open(sha256);
  if (!base.ok() && base.error().kind == ErrorKind::kIo) return base.error();
  return Answer::later(WorkQueue::kAdmin, [=] {
    return Answer::at_once(base_receipt(sha256, base.ok() && sha256_of_pieces({*base}) == sha256));
  });
}

Answer put_base(const Call& call) {
  const std::string sha256 = RP_TRY(hash_in_path(call));
  RP_TRY(validate(BaseId{sha256, std::ssize(call.request.body.view)}));
  return Answer::later(WorkQueue::kAdmin,
                       [sha256, body = Pieces{call.request.body}, bases = call.jobs.bases(),
                        has_rows = call.jobs.is_shared()]() -> Answer {
                         const SharedBytes base = RP_TRY(bases.put_file(sha256, source_of_pieces(body)));
                         return put_rows_from(has_rows ? 0 : base.view.size(), sha256, base);
                       });
}

}  // namespace redpoll::admin

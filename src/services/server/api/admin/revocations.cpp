// Revoking and reinstating a device, or a user with all its devices.
#include "services/common/log.h"
#include "services/server/api/admin/admin_routes.h"

namespace redpoll::admin {
namespace {

struct Revocable {
  std::string kind;  // "device" or "user"
  std::string id;
};

Result<Revocable> revocable_in(const http::Request& request) {
  // The parser's message may quote the body, which may hold a token.
  const Result<Tree> body = parse_json(as_text(request.body.view));
  const auto* fields = body.ok() ? body->as<Tree::Table>() : nullptr;
  if (fields == nullptr) return invalid("the body must be a JSON object that names a 'device' or a 'user'");
  const auto* id = fields->size() == 1 ? fields->front().second.as<std::string>() : nullptr;
  if (id == nullptr || (fields->front().first != "device" && fields->front().first != "user"))
    return invalid("the body must name a 'device' or a 'user', as a string, and may hold only that");
  RP_TRY(protocol::check_device_id(*id));
  return Revocable{fields->front().first, *id};
}

Status end_tasks_of(const Transaction& transaction, ServedJob& job, const std::string& device, Time now) {
  for (const TaskKind kind : {TaskKind::kTrain, TaskKind::kEvaluate}) {
    const std::optional<TaskRow> task = job.store().latest_task_of(device, kind);
    if (task && task->device == device && task->state == TaskState::kOpen)
      RP_TRY(job.handle(transaction, Decline{.device = device, .task = task->id, .may_return = true}, now));
  }
  return {};
}

// Gives the device's record as it was.
Result<DeviceRecord> set_device(const Transaction& transaction, ServedJob& job, const std::string& id,
                                bool revoked, Time now) {
  DeviceRecord before = job.store().device(id).value_or(DeviceRecord{.id = id});
  // A reinstated one loses its credential and its user, so that it can enrol afresh.
  DeviceRecord record = revoked ? before : DeviceRecord{.id = id};
  record.revoked = revoked;
  if (revoked) RP_TRY(end_tasks_of(transaction, job, id, now));
  job.store().put_device(transaction, record);
  return before;
}

// A user's revocation is kept in the row that has the user's id. Gives how many devices the user has.
Result<int64_t> set_user(const Transaction& transaction, ServedJob& job, const std::string& user,
                         bool revoked, Time now) {
  std::vector<DeviceRecord> devices = job.store().devices_of(user);
  DeviceRecord record = job.store().device(user).value_or(DeviceRecord{.id = user});
  std::erase_if(devices, [&](const DeviceRecord& device) { return device.id == user; });
  const bool is_another_users = !record.user.empty() && record.user != user;
  if (!record.is_blank() && !is_another_users) devices.push_back(record);
  if (revoked) {
    RP_TRY(end_tasks_of(transaction, job, user, now));
    for (const DeviceRecord& device : devices) RP_TRY(end_tasks_of(transaction, job, device.id, now));
  }
  // Another user's device of that name must not shield this user.
  if (is_another_users) record = {.id = user};
  record.revoked = revoked;
  if (revoked || !is_another_users) job.store().put_device(transaction, record);
  return std::ssize(devices);
}

}  // namespace

Answer set_revoked(const Call& call, ServedJob& job, bool revoked) {
  const Revocable named = RP_TRY(revocable_in(call.request));
  const Transaction transaction = job.lock();
  Tree::Table reply{{named.kind, named.id}, {"revoked", revoked}};
  if (named.kind == "user") {
    const int64_t devices = RP_TRY(set_user(transaction, job, named.id, revoked, call.now));
    reply.insert(reply.end(), {{"was_enrolled", devices > 0}, {"devices", devices}});
  } else {
    const DeviceRecord before = RP_TRY(set_device(transaction, job, named.id, revoked, call.now));
    reply.emplace_back("was_enrolled", !before.credential_hash.empty());
    if (!before.user.empty()) reply.emplace_back("user", before.user);
  }
  log_event(LogLevel::kInfo, text(named.kind, revoked ? "_revoked" : "_reinstated"),
            {{"job", job.record().name}, {named.kind.c_str(), named.id}});
  return reply_with(std::move(reply));
}

}  // namespace redpoll::admin

// The tasks of a job's devices.
#include "services/server/store/job_store.h"

namespace redpoll {
namespace {

// The columns of `tasks` after the first are a `TaskRow`'s fields, in order, and then its holder.
std::vector<TaskRow> read_tasks(Database& database, Damage& damage, const char* sql, SqlValues values) {
  std::vector<TaskRow> rows;
  database.read(sql, values, [&](const SqlRow& row) {
    if (static_cast<uint64_t>(row.integer(5)) >= kTaskStates)
      return damage.stop_work("a task is in no known state");
    rows.push_back({row.integer(1), std::string(row.text(row.text(13).empty() ? 2 : 13)), row.integer(3),
                    Time(row.integer(4)), static_cast<TaskState>(row.integer(5)),
                    static_cast<TaskKind>(row.integer(6)), Time(row.integer(7)), std::string(row.text(8)),
                    row.integer(9), row.integer(10), row.integer(11), row.integer(12)});
  });
  return rows;
}

std::optional<TaskRow> only(std::vector<TaskRow> rows) {
  if (rows.empty()) return std::nullopt;
  return std::move(rows.front());
}

}  // namespace

std::optional<TaskRow> JobStore::task(int64_t id) const {
  return only(read_tasks(database_, damage_, "SELECT * FROM tasks WHERE job = ? AND id = ?", {job_, id}));
}

std::optional<TaskRow> JobStore::latest_task_of(const std::string& device, TaskKind kind) const {
  const std::string participant = participant_of(device);
  if (const std::optional<TaskRow>* known = known_.latest_task(participant, kind)) return *known;
  std::optional<TaskRow> row =
      only(read_tasks(database_, damage_, "SELECT * FROM tasks WHERE job = ? AND device = ? AND kind = ?",
                      {job_, participant, static_cast<int64_t>(kind)}));
  known_.put_latest_task(participant, kind, row);
  return row;
}

std::vector<TaskRow> JobStore::tasks_after(int64_t id, int64_t limit) const {
  return read_tasks(database_, damage_, "SELECT * FROM tasks WHERE job = ? AND id > ? ORDER BY id LIMIT ?",
                    {job_, id, limit});
}

bool JobStore::has_had_task(const std::string& device) const {
  if (latest_task_of(device, TaskKind::kTrain)) return true;
  // Another replica may have just given it its first.
  database_.lock();
  return latest_task_of(device, TaskKind::kTrain).has_value();
}

void JobStore::forget_devices_with_tasks(int64_t first_id, int64_t end_id) {
  if (end_id == first_id || known_.tasks() == 0) return;
  if (end_id - first_id > static_cast<int64_t>(KnownDevices::kMaxEntries)) return known_.clear();
  database_.read("SELECT device, kind FROM tasks WHERE job = ? AND id >= ?", {job_, first_id},
                 [&](const SqlRow& row) {
                   known_.forget_latest_task(std::string(row.text(0)),
                                             row.integer(1) == 0 ? TaskKind::kTrain : TaskKind::kEvaluate);
                 });
}

// Left to itself, SQLite may walk all of a job's tasks by their primary key.
std::vector<TaskRow> JobStore::open_tasks(Time due) const {
  return read_tasks(database_, damage_,
                    "SELECT * FROM tasks INDEXED BY open_tasks_by_deadline"
                    " WHERE job = ? AND state = 0 AND deadline <= ?",
                    {job_, due.count()});
}

std::vector<TaskRow> JobStore::open_tasks_before(int64_t version) const {
  return read_tasks(database_, damage_,
                    "SELECT * FROM tasks INDEXED BY open_tasks_by_version"
                    " WHERE job = ? AND state = 0 AND version < ? AND kind = 0",
                    {job_, version});
}

void JobStore::put_task(const Transaction& transaction, const TaskRow& row) {
  if (row.state != TaskState::kOpen) {
    // The device may no longer be the user's that the row is kept under, and then it is read again.
    if (!counts_users_) known_.put_latest_task(row.device, row.kind, row);
    parts().drop(transaction, row.id);
    return transaction.write(
        "UPDATE tasks SET state = ?, ended = ?, participations = ?, last_round = ?, expiries = ?,"
        " outlier_round = ? WHERE job = ? AND id = ?",
        {static_cast<int64_t>(row.state), row.ended.count(), row.participations, row.last_round, row.expiries,
         row.outlier_round, job_, row.id});
  }
  const auto kind = static_cast<int64_t>(row.kind);
  const std::string participant = participant_of(row.device);
  known_.forget_latest_task(participant, row.kind);
  transaction.write("DELETE FROM tasks WHERE job = ? AND device = ? AND kind = ?", {job_, participant, kind});
  transaction.write("INSERT INTO tasks VALUES (?, ?, ?, ?, ?, 0, ?, 0, ?, ?, ?, ?, ?, ?)",
                    {job_, row.id, participant, row.version, row.deadline.count(), kind, row.cohort,
                     row.participations, row.last_round, row.expiries, row.outlier_round,
                     participant == row.device ? std::string_view() : std::string_view(row.device)});
}

void JobStore::clamp_deadlines(const Transaction& transaction, Time earliest, Time latest) {
  if (state().tasks[TaskState::kOpen] + state().evaluations[TaskState::kOpen] == 0) return;
  transaction.write(
      "UPDATE tasks INDEXED BY open_tasks_by_deadline SET deadline = CASE WHEN deadline < ? THEN ? ELSE ? END"
      " WHERE job = ? AND state = 0 AND deadline NOT BETWEEN ? AND ?",
      {earliest.count(), earliest.count(), latest.count(), job_, earliest.count(), latest.count()});
}

}  // namespace redpoll

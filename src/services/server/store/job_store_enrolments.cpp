// A job's table of devices, and forgetting those that are idle.
#include "services/server/store/job_store.h"

namespace redpoll {
namespace {

std::vector<DeviceRecord> read_devices(Database& database, const char* sql, SqlValues values) {
  std::vector<DeviceRecord> devices;
  database.read(sql, values, [&](const SqlRow& row) {
    // In a row of an earlier release, a JWT that vouched for a device had the device's id as its subject.
    const bool is_own_user = row.text(5).empty() && row.integer(3) != 0;
    devices.push_back({.id = std::string(row.text(1)),
                       .credential_hash = std::string(row.text(2)),
                       .expires = Time(row.integer(3)),
                       .revoked = row.integer(4) != 0,
                       .user = std::string(row.text(is_own_user ? 1 : 5)),
                       .seen = Time(row.integer(6)),
                       .is_inherited = row.integer(7) != 0});
  });
  return devices;
}

std::optional<DeviceRecord> first_of(std::vector<DeviceRecord> devices) {
  if (devices.empty()) return std::nullopt;
  return std::move(devices.front());
}

void add_to_counts(JobSummary& summary, const DeviceRecord& device, int64_t sign) {
  summary.enrolled += device.credential_hash.empty() ? 0 : sign;
  summary.guests += device.is_guest() ? sign : 0;
}

}  // namespace

std::optional<DeviceRecord> JobStore::device(const std::string& id) const {
  if (const std::optional<DeviceRecord>* known = known_.with_id(id)) return *known;
  std::optional<DeviceRecord> found =
      first_of(read_devices(database_, "SELECT * FROM devices WHERE job = ? AND id = ?", {job_, id}));
  known_.put_with_id(id, found);
  return found;
}

std::optional<DeviceRecord> JobStore::device_with_credential(const std::string& hash, Time now) const {
  // Another replica may have renewed one that has expired here.
  if (const DeviceRecord* known = known_.with_credential(hash); known != nullptr && !known->has_expired(now))
    return *known;
  std::optional<DeviceRecord> found = first_of(read_devices(
      database_,
      "SELECT * FROM devices INDEXED BY devices_by_credential WHERE job = ? AND credential_hash = ?",
      {job_, hash}));
  if (found) known_.put_with_credential(*found);
  return found;
}

std::vector<DeviceRecord> JobStore::devices_of(const std::string& user) const {
  return read_devices(
      database_,
      "SELECT * FROM devices INDEXED BY devices_by_subject WHERE job = ? AND subject = ? AND subject <> ''",
      {job_, user});
}

std::vector<DeviceRecord> JobStore::devices_after(const std::string& id, int64_t limit) const {
  return read_devices(database_, "SELECT * FROM devices WHERE job = ? AND id > ? ORDER BY id LIMIT ?",
                      {job_, id, limit});
}

void JobStore::put_device(const Transaction& transaction, const DeviceRecord& device) {
  const std::optional<DeviceRecord> before = this->device(device.id);
  // Replicas learn of a device that is counted by the counts.
  if (before || (device.credential_hash.empty() && !device.is_guest())) amend(transaction);
  known_.forget_unknown_ids();
  if (before) add_to_counts(summary_, *before, -1);
  add_device(transaction, device);
}

void JobStore::add_device(const Transaction& transaction, const DeviceRecord& device) {
  add_to_counts(summary_, device, 1);
  state_unwritten_ = true;
  transaction.write(
      "INSERT INTO devices VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (job, id) DO UPDATE SET"
      " credential_hash = excluded.credential_hash, expires = excluded.expires, revoked = excluded.revoked,"
      " subject = excluded.subject, seen = excluded.seen, inherited = excluded.inherited",
      {job_, device.id, device.credential_hash.empty() ? SqlValue() : SqlValue(device.credential_hash),
       device.expires.count(), int64_t{device.revoked}, device.user, device.seen.count(),
       int64_t{device.is_inherited}});
}

void JobStore::renew_device(const Transaction& transaction, const DeviceRecord& device, Time seen,
                            Time expires) {
  if (device.is_inherited) amend(transaction);
  known_.forget_device(device);
  // It may have been reinstated since it was read, and must then stay blank.
  transaction.write(
      "UPDATE devices SET seen = ?, inherited = 0, expires = CASE WHEN expires <> 0 AND expires < ? THEN ?"
      " ELSE expires END WHERE job = ? AND id = ? AND (credential_hash IS NOT NULL OR seen <> 0)",
      {seen.count(), expires.count(), expires.count(), job_, device.id});
}

void JobStore::remove_device(const Transaction& transaction, const DeviceRecord& device) {
  amend(transaction);
  add_to_counts(summary_, device, -1);
  transaction.write("DELETE FROM devices WHERE job = ? AND id = ?", {job_, device.id});
}

void JobStore::remove_task(const Transaction& transaction, int64_t id) {
  amend(transaction);
  transaction.write("DELETE FROM tasks WHERE job = ? AND id = ?", {job_, id});
}

std::string JobStore::participant_of(const std::string& id) const {
  const std::optional<DeviceRecord> known = counts_users_ ? device(id) : std::nullopt;
  return known && !known->user.empty() ? known->user : id;
}

}  // namespace redpoll

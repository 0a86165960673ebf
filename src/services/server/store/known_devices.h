// What a replica has lately read of devices, so that it can tell one to wait without asking the database.
#pragma once

#include <unordered_map>

#include "services/server/store/records.h"

namespace redpoll {

/// A null answer means that the database must be asked.
class KnownDevices {
 public:
  /// Entries of each kind; one more empties that kind.
  static constexpr size_t kMaxEntries = 250'000;

  /// Unless `is_on`, it remembers nothing: a lone server's SQLite is as quick as this cache.
  explicit KnownDevices(bool is_on) : is_on_(is_on) {}

  const DeviceRecord* with_credential(const std::string& hash) const { return find(by_credential_, hash); }
  void put_with_credential(const DeviceRecord& device) {
    put(by_credential_, device.credential_hash, device);
  }

  const std::optional<DeviceRecord>* with_id(const std::string& id) const {
    const auto* unknown = find(unknown_ids_, id);
    return unknown != nullptr ? unknown : find(by_id_, id);
  }
  void put_with_id(const std::string& id, const std::optional<DeviceRecord>& device) {
    put(device ? by_id_ : unknown_ids_, id, device);
  }
  void forget_device(const DeviceRecord& device) {
    by_credential_.erase(device.credential_hash);
    by_id_.erase(device.id);
  }
  /// Forgets which ids had no record, as one of them may have enrolled.
  void forget_unknown_ids() {
    if (!unknown_ids_.empty()) unknown_ids_ = Map<std::optional<DeviceRecord>>();
  }

  const std::optional<TaskRow>* latest_task(const std::string& device, TaskKind kind) const {
    return find(tasks_[static_cast<size_t>(kind)], device);
  }
  /// Only a row that cannot change is kept. It holds until the device is given another task.
  void put_latest_task(const std::string& device, TaskKind kind, const std::optional<TaskRow>& row) {
    if (row && (row->state == TaskState::kOpen || is_refusal(row->state)))
      return forget_latest_task(device, kind);
    put(tasks_[static_cast<size_t>(kind)], device, row);
  }
  void forget_latest_task(const std::string& device, TaskKind kind) {
    tasks_[static_cast<size_t>(kind)].erase(device);
  }
  size_t tasks() const { return tasks_[0].size() + tasks_[1].size(); }

  void clear() { *this = KnownDevices(is_on_); }

 private:
  template <class T>
  using Map = std::unordered_map<std::string, T>;

  template <class T>
  static const T* find(const Map<T>& map, const std::string& key) {
    const auto found = map.find(key);
    return found == map.end() ? nullptr : &found->second;
  }

  template <class T>
  void put(Map<T>& map, const std::string& key, const T& value) const {
    if (map.size() == kMaxEntries) map.clear();
    if (is_on_) map[key] = value;
  }

  bool is_on_;
  Map<DeviceRecord> by_credential_;
  Map<std::optional<DeviceRecord>> by_id_;
  Map<std::optional<DeviceRecord>> unknown_ids_;
  std::array<Map<std::optional<TaskRow>>, 2> tasks_;  // for each kind
};

}  // namespace redpoll

// What a device keeps in its host's storage. A record is its content, then notes in JSON, their length, the
// format's version and a CRC-32 of all before it. With that at the end, large content is never copied.
#pragma once

#include "base/tree.h"
#include "device/runner/host.h"

namespace redpoll::sdk {

struct Record {
  Tree notes;
  Bytes content;

  /// Empty if there is no such note.
  std::string note(std::string_view key) const { return std::string(notes.optional_string(key)); }
};

/// Reports a failure that the device can carry on after.
using Warn = std::function<void(const Error& error)>;

class Records {
 public:
  /// Without storage it keeps nothing.
  Records(std::shared_ptr<Storage> storage, Warn warn)
      : storage_(std::move(storage)), warn_(std::move(warn)) {}

  bool has_storage() const { return storage_ != nullptr; }
  /// As `Storage::lock`.
  std::shared_ptr<void> lock() { return storage_ ? storage_->lock() : nullptr; }

  /// A damaged record is reported and dropped. An error means that the storage failed, or that a later
  /// release wrote the record, which may then be sound.
  Result<std::optional<Record>> read(const std::string& key);
  /// Whether there is such a record, sound or not.
  Result<bool> has(const std::string& key);
  /// Whether there is such a record, and it is damaged. It is left as it is.
  Result<bool> is_damaged(const std::string& key);
  /// `content` is the same afterwards, but may have moved.
  Status write(const std::string& key, const Tree& notes, Bytes& content);
  Status write(const std::string& key, const Tree& notes);
  Status remove(const std::string& key);

  /// For what a device can do without: a failure is only reported.
  std::optional<Record> find(const std::string& key);
  void tolerate(const Status& status);

 private:
  Result<std::optional<Bytes>> read_bytes(const std::string& key);

  std::shared_ptr<Storage> storage_;
  Warn warn_;
};

}  // namespace redpoll::sdk

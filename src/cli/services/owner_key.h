// The secret key with which an owner signs jobs and models. It stays in a file on the owner's machine.
#pragma once

#include "device/protocol/signatures.h"

namespace redpoll {

class OwnerKey {
 public:
  /// Writes a new one to a file that only its owner can read. It never replaces a file.
  static Result<OwnerKey> create(const std::string& path);
  static Result<OwnerKey> read(const std::string& path);

  /// In hexadecimal, as an app pins it.
  std::string public_key() const { return to_hex(public_key_); }
  /// A line with the statement, to which it adds `expires`, in seconds since the Unix epoch.
  std::string sign(protocol::Subject subject, const Tree& statement, int64_t expires) const;

 private:
  explicit OwnerKey(const Key& seed);

  Key public_key_{};
  std::array<unsigned char, 2 * kKeyBytes> secret_{};
};

Result<std::vector<OwnerKey>> read_owner_key_files(std::span<const std::string> paths);

constexpr double kDefaultSignatureDays = 90;
constexpr double kMinSignatureDays = 1e-5;
constexpr double kMaxSignatureDays = 3650;
/// In seconds since the Unix epoch.
int64_t expiry_after(double days);

}  // namespace redpoll

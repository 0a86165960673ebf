// Devices' private layers at the end of a run, and the safetensors file of them. Each tensor is named
// DEVICE/TENSOR, while the header has room for so many names. Past that they are stacked:
//   devices    the ids, as the bytes of a JSON list
//   */TENSOR   that tensor of all those devices, along a new first axis
#pragma once

#include <string>
#include <vector>

#include "device/formats/safetensors.h"

namespace redpoll {

class OwnTensors;

/// The private layers, or Ditto's personal model, of each device that has any. They stay where the run kept
/// them, and are read one device at a time.
class PrivateLayers {
 public:
  PrivateLayers() = default;
  /// A device whose tensors cannot be read is listed too, and `read` then tells why.
  static PrivateLayers among(std::shared_ptr<OwnTensors> own,
                             const std::function<std::string(int64_t device)>& id_of);

  const std::vector<std::string>& ids() const { return ids_; }
  /// `position` is among the ids. All devices have the same names, types and shapes.
  Result<NamedTensors> read(size_t position) const;
  /// The same, and frees them.
  Result<NamedTensors> take(size_t position);
  /// Whether some are past the budget, and only on the disk.
  bool has_spilled() const;

  /// For its owner alone. A device whose id is not UTF-8 is left out.
  Status write(const std::string& path, uint64_t max_header_bytes = kMaxSafetensorsHeader) const;

 private:
  std::shared_ptr<OwnTensors> own_;
  std::vector<int64_t> devices_;
  std::vector<std::string> ids_;  // one for each of the devices
};

}  // namespace redpoll

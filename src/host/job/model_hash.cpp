#include "host/job/model_hash.h"

#include <sodium.h>

#include <array>

#include "device/formats/safetensors.h"
#include "device/update/masking.h"

namespace redpoll {

std::string weights_sha256(const Model& model) {
  const Bytes file = write_safetensors(state_dict(model));
  std::array<unsigned char, crypto_hash_sha256_BYTES> digest{};
  crypto_hash_sha256(digest.data(), reinterpret_cast<const unsigned char*>(file.data()), file.size());
  return to_hex(digest);
}

}  // namespace redpoll

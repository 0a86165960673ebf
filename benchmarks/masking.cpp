// What masking costs a device, for a million parameters, beside libsodium's ChaCha20 alone on as many words.
#include "device/update/masking.h"

#include <sodium.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <functional>

#include "device/algorithms/prepare_update.h"
#include "device/update/ring.h"
#include "device/update/upload.h"

namespace redpoll {
namespace {

constexpr size_t kParameters = 1'000'000;

double median_milliseconds(const std::function<void()>& prepare, const std::function<void()>& work) {
  std::array<double, 21> times{};
  for (double& time : times) {
    prepare();
    const std::clock_t start = std::clock();
    work();
    time = 1000.0 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double time_masking(UploadTerms terms, int64_t ring_bits) {
  const UpdateLayout layout{{{"weight", PartKind::kDifference, 0, 0, kParameters}}, kParameters};
  const auto [narrow, wide] = ring_sizes(terms, layout);
  terms.masking = {"job", to_hex(fresh_key()), 2, narrow, ring_bits, wide};
  Random random{RandomKey()};
  std::vector<float> trained(kParameters);
  for (float& number : trained) number = static_cast<float>(1e-3 * random.normal());
  Update update;
  NamedTensors own;
  return median_milliseconds(
      [&] {
        update = {trained, {}, {}, 1};
      },
      [&] {
        RP_CHECK(!prepare_update(update, {}, terms, layout, RandomKey(), own).fault);
        RP_CHECK(mask_and_pack(update.ring, terms.masking, 0, fresh_key()).ok());
      });
}

}  // namespace
}  // namespace redpoll

int main() {
  using namespace redpoll;
  const Key key = fresh_key();
  std::vector<unsigned char> stream(sizeof(int64_t) * kParameters);
  const double bare = median_milliseconds(
      [] {}, [&] { crypto_stream_chacha20(stream.data(), stream.size(), key.data(), key.data()); });
  const auto show = [&](const char* what, double time) {
    std::printf("%-28s %5.1f ms, %.1f times ChaCha20's\n", what, time, time / bare);
  };
  show("masking alone", time_masking({}, 64));
  show("with clipping and int8",
       time_masking({.clip_norm = 0.5, .is_private = true, .compression = Compression::kInt8, .step = 6e-5},
                    14));
}

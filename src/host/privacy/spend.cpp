#include "host/privacy/spend.h"

#include <algorithm>
#include <cmath>

#include "device/formats/crc32.h"

namespace redpoll {

Result<std::vector<Mechanism>> mechanisms_in(const Tree& spend) {
  std::vector<Mechanism> mechanisms;
  if (spend.as<Tree::Table>() == nullptr) return mechanisms;
  Error damaged = invalid("the model's record of the privacy that it has spent is damaged");
  const auto* listed = spend.find_as<Tree::List>("mechanisms");
  if (listed == nullptr) return damaged;
  // A simulation's mechanism has no source, and is named after the first stamp that held it.
  const std::string stamp = text("stamp-", crc32_of(bytes_of(to_json(spend))));
  for (const Tree& item : *listed) {
    const auto number = [&](const char* key) {
      return item.find(key) != nullptr ? item.find(key)->number().value_or(0) : 0;
    };
    if (number("noise_multiplier") < 1e-6 || number("sampling_rate") <= 0 || number("times") < 1 ||
        number("times") > 1e15)
      return damaged;
    const auto* source = item.find_as<std::string>("source");
    mechanisms.push_back(
        {.noise_multiplier = number("noise_multiplier"),
         .sampling_rate = number("sampling_rate"),
         .times = number("sampling_rate") < 1 ? std::round(number("times")) : number("times"),
         .source = source != nullptr ? *source : text(stamp, "/", mechanisms.size())});
  }
  return mechanisms;
}

bool include_mechanism(std::vector<Mechanism>& all, const Mechanism& one) {
  const auto same = std::ranges::find(all, one.source, &Mechanism::source);
  if (same == all.end()) {
    all.push_back(one);
    return true;
  }
  const bool grows = one.times > same->times || one.sampling_rate > same->sampling_rate ||
                     one.noise_multiplier < same->noise_multiplier;
  same->times = std::max(same->times, one.times);
  same->sampling_rate = std::max(same->sampling_rate, one.sampling_rate);
  same->noise_multiplier = std::min(same->noise_multiplier, one.noise_multiplier);
  return grows;
}

}  // namespace redpoll

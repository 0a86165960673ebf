// The content of a device's stored count of its turns, behind a checksum that holds.
#include <cmath>
#include <map>

#include "device/protocol/json_messages.h"
#include "device/runner/budget.h"
#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace spend_target {

class HeldRecords final : public sdk::Storage {
 public:
  Result<std::optional<Bytes>> read(const std::string& key) override { return held_[key]; }
  Status write(const std::string& key, ByteView content) override {
    held_[key] = Bytes(content.begin(), content.end());
    return {};
  }
  Status remove(const std::string& key) override {
    held_.erase(key);
    return {};
  }

 private:
  std::map<std::string, std::optional<Bytes>> held_;
};

// Of the first job in the seed.
Tree next_turn() {
  const Guarantee guarantee{.noise_multiplier = 2,
                            .squared_sensitivity = 9,
                            .limits = {9, 1},
                            .blt = {{kBltOne / 2}, {kBltOne / 4}, 9},
                            .rounds = 9,
                            .round = 5,
                            .dropped_from = 2};
  return Tree::Table{{"noise", "first"}, {"trusts", "server"}, {"guarantee", protocol::encode(guarantee)}};
}

Status read(ByteView input) {
  const sdk::Warn ignore = [](const Error& /*error*/) {};
  sdk::Host host;
  host.storage = std::make_shared<HeldRecords>();
  sdk::Records records(host.storage, ignore);
  Bytes content(input.begin(), input.end());
  for (const char* key : {"spend", "spend-copy"}) RP_TRY(records.write(key, Tree::Table(), content));
  bool is_damaged = false;
  const double cost = RP_TRY(sdk::read_spend(records, is_damaged)).cost();
  RP_CHECK(is_damaged ? std::isinf(cost) : cost >= 0);

  sdk::RunnerOptions options;
  options.max_epsilon = 100;
  sdk::Outcome outcome;
  sdk::Budget budget(host, options, outcome, ignore);
  budget.restore();
  const int64_t turns = outcome.turns;
  const bool is_refused = budget.take(next_turn(), true).has_value();
  // A record may say that this very update is counted already, at any cost.
  const bool was_counted = outcome.turns == turns;
  RP_CHECK(is_refused || (!is_damaged && (was_counted || outcome.epsilon > 0)));
  budget.take_back(next_turn());
  RP_CHECK(outcome.epsilon >= 0);
  return is_damaged ? invalid("it is damaged") : Status();
}

const Registration kTarget({"spend", read, mutate_flatbuffer});

}  // namespace spend_target
}  // namespace redpoll::fuzz

#include "host/simulator/experiments/pool.h"

#include <algorithm>
#include <cmath>
#include <mutex>

namespace redpoll {
namespace {

constexpr int64_t kMaxPooledPerRound = 100'000'000;
// Devices that draw their own examples may hold each example of the data many times over. Then only so many
// draws are pooled, which leave out less than 1% of it.
constexpr int64_t kMinPooledDraws = 1'000'000;
constexpr int64_t kPooledDrawsPerExample = 5;

// Data sets whose examples have one shape, end to end.
class Concatenation final : public Dataset {
 public:
  Status append(const std::string& device, std::shared_ptr<const Dataset> part) {
    if (!parts_.empty() && batch_shapes(part->layout(), 1) != batch_shapes(layout(), 1)) {
      return invalid("the examples of ", quote(device),
                     " have another shape than those before, so they cannot be in one batch");
    }
    starts_.push_back(size() + part->size());
    parts_.push_back(std::move(part));
    return {};
  }

  int64_t size() const override { return starts_.back(); }
  const DataLayout& layout() const override { return parts_[0]->layout(); }
  std::string name() const override { return "the pooled data"; }

  Status read(size_t column, std::span<const int64_t> rows, Tensor& out) const override {
    Tensor example(out.dtype(), batch_shape(layout().columns[column].shape, 1));
    auto next = out.bytes().begin();
    for (int64_t row : rows) {
      const Dataset& part = part_with(row);
      RP_TRY(part.read(column, {&row, 1}, example));
      next = std::ranges::copy(example.bytes(), next).out;
    }
    return {};
  }

  Sequence sequence(int64_t row) const override {
    const Dataset& part = part_with(row);
    return part.sequence(row);
  }

  std::string locate(size_t column, int64_t row) const override {
    const Dataset& part = part_with(row);
    return part.locate(column, row);
  }

 private:
  // Makes `row` a row of that part.
  const Dataset& part_with(int64_t& row) const {
    const auto index = static_cast<size_t>(std::ranges::upper_bound(starts_, row) - starts_.begin() - 1);
    row -= starts_[index];
    return *parts_[index];
  }

  std::vector<std::shared_ptr<const Dataset>> parts_;
  std::vector<int64_t> starts_{0};  // of each part, and then the end
};

// The endless sequence of shuffled passes, cut into rounds. A round depends only on its number.
class PoolStream {
 public:
  PoolStream(std::shared_ptr<const Dataset> pool, int64_t per_round, RandomKey key)
      : pool_(std::move(pool)), per_round_(per_round), key_(key) {}

  std::shared_ptr<const Dataset> round(int64_t version) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(version_, version) == version) return examples_;
    std::vector<int64_t> rows(static_cast<size_t>(per_round_));
    int64_t position = version * per_round_;
    for (int64_t& row : rows) row = row_at(position++);
    return examples_ = subset(pool_, std::move(rows));
  }

 private:
  int64_t row_at(int64_t position) {
    const int64_t pass = position / pool_->size();
    if (std::exchange(pass_, pass) != pass) {
      order_ = first_rows(pool_->size());
      Random(key_.with(static_cast<uint64_t>(pass))).shuffle(std::span(order_));
    }
    return order_[static_cast<size_t>(position % pool_->size())];
  }

  std::shared_ptr<const Dataset> pool_;
  int64_t per_round_;
  RandomKey key_;
  std::mutex mutex_;
  int64_t pass_ = -1;
  std::vector<int64_t> order_;  // of that pass
  int64_t version_ = -1;
  std::shared_ptr<const Dataset> examples_;  // of that version
};

// What one task trains on, with each example counted as often as it is used.
double examples_in_task(const LocalTraining& local, int64_t size) {
  const int64_t batches = batch_count(size, local.batching);
  if (batches == 0) return 0;
  const int64_t per_epoch = std::min(size, batches * local.batching.batch_size);
  const int64_t steps = local.step_count(size);
  const int64_t whole_epochs = steps / batches;
  return static_cast<double>(whole_epochs) * static_cast<double>(per_epoch) +
         static_cast<double>(steps % batches * local.batching.batch_size);
}

}  // namespace

Result<Fleet::Source> pooled_rounds(const Setup& setup) {
  const Fleet& fleet = setup.fleet;
  const int64_t enough = std::max(kMinPooledDraws, kPooledDrawsPerExample * setup.examples.value_or(0));
  const auto pool = std::make_shared<Concatenation>();
  for (int64_t device = 0; device < fleet.size && !(fleet.uniform && pool->size() >= enough); ++device) {
    std::shared_ptr<const Dataset> part = fleet.data_of(device);
    if (part->size() > 0) RP_TRY(pool->append(fleet.id_of(device), std::move(part)));
  }
  double total = 0;
  for (const int64_t size : setup.sizes) total += examples_in_task(setup.local, size);
  const int64_t able = fleet.uniform ? fleet.size : std::ssize(setup.sizes);
  const auto tasks = static_cast<double>(std::min(able, setup.job.federation.updates_per_round));
  const double per_round = tasks * total / static_cast<double>(setup.sizes.size());
  if (per_round > kMaxPooledPerRound)
    return invalid("a central round may train on at most ", kMaxPooledPerRound, " examples");
  const auto stream = std::make_shared<PoolStream>(
      pool, std::llround(per_round), RandomKey(static_cast<uint64_t>(setup.job.seed)).with("pool"));
  return Fleet::Source([stream](int64_t version) { return stream->round(version); });
}

}  // namespace redpoll

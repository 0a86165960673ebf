#include "device/task/scoring.h"

#include "device/data/samples.h"

namespace redpoll {
namespace {

TEST(ScoringPlan, SmallModelsAreScored32AtATime) {
  for (const char* name : {"xor", "lenet", "resnet8", "pfl_cnn"}) {
    const auto model = std::make_shared<const Model>(builtin(name));
    Trainer trainer = must(Trainer::create(model));
    const auto data =
        dataset_of(Tensor(DType::kFloat32, example_batch(*model, 1)[0]), Tensor(DType::kInt64, {1}));
    EXPECT_EQ(must(plan_scoring(trainer, *data)).batch_size, 32) << name;
  }
}

// The same thousand points again and again.
class Repeated final : public Dataset {
 public:
  explicit Repeated(int64_t size) : size_(size) {}

  int64_t size() const override { return size_; }
  const DataLayout& layout() const override { return points_->layout(); }
  std::string name() const override { return "repeated"; }
  std::string locate(size_t /*column*/, int64_t /*row*/) const override { return name(); }
  Status read(size_t column, std::span<const int64_t> rows, Tensor& out) const override {
    std::vector<int64_t> wrapped(rows.begin(), rows.end());
    for (int64_t& row : wrapped) row %= points_->size();
    return points_->read(column, wrapped, out);
  }

 private:
  int64_t size_;
  std::shared_ptr<const Dataset> points_ = points(1000);
};

TEST(ScoringPlan, OnlyASampleOfVeryManyLogitsIsKept) {
  Trainer trainer = must(Trainer::create(std::make_shared<const Model>(builtin("xor"))));
  Score all = must(score_examples(trainer, Repeated(20'000), 0, 20'000));
  const Repeated many(int64_t{4} << 22);
  Score sampled = must(score_examples(trainer, many, 0, 20'000));
  EXPECT_EQ(all.positives.size() + all.negatives.size(), 20'000);
  EXPECT_NEAR(static_cast<double>(sampled.positives.size() + sampled.negatives.size()), 5000, 250);
  EXPECT_EQ(sampled.correct, all.correct);
  all.count_pairs();
  sampled.count_pairs();
  EXPECT_NEAR(sampled.ordered_pairs / sampled.pairs, all.ordered_pairs / all.pairs, 0.03);
  EXPECT_EQ(must(plan_scoring(trainer, many)).logit_bytes, 64 << 20);
}

TEST(ScoringPlan, ADeviceMayRefuseABatchByItsMemory) {
  Trainer trainer = must(Trainer::create(std::make_shared<const Model>(builtin("xor"))));
  const auto data = points(32);
  const Task task{.local = {.batching = {.batch_size = 32}}};
  const auto refuse = [](int64_t bytes) { return Status(invalid("it takes ", bytes, " bytes")); };
  EXPECT_TRUE(fails_with(score_held_out(trainer, task, BatchSource::of(*data), 1, {}, refuse),
                         {text("it takes ", must(plan_scoring(trainer, *data)).bytes(), " bytes")}));
}

}  // namespace
}  // namespace redpoll

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <new>
#include <set>

#include "device/data/batches.h"
#include "device/data/fit.h"
#include "device/data/samples.h"
#include "device/data/sampling.h"

namespace {
int64_t allocations = 0;
}

void* operator new(size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace redpoll {
namespace {

using Rows = std::vector<int64_t>;

std::vector<Rows> pass(int64_t examples, const Batching& batching, uint64_t seed) {
  EpochOrder order(examples, batching);
  order.start(RandomKey(seed));
  std::vector<Rows> batches;
  for (auto rows = order.next(); !rows.empty(); rows = order.next())
    batches.emplace_back(rows.begin(), rows.end());
  EXPECT_EQ(std::ssize(batches), batch_count(examples, batching));
  return batches;
}

std::shared_ptr<const Dataset> blank(Shape shape) {
  shape.insert(shape.begin(), 3);
  return dataset_of(Tensor(DType::kFloat32, shape), Tensor(DType::kInt64, {3}));
}

TEST(EpochOrder, KeepsOrDropsTheShortBatch) {
  EXPECT_EQ(pass(5, {2, false, false}, 0), (std::vector<Rows>{{0, 1}, {2, 3}, {4}}));
  EXPECT_EQ(pass(5, {2, false, true}, 0), (std::vector<Rows>{{0, 1}, {2, 3}}));
  EXPECT_TRUE(pass(1, {2, false, true}, 0).empty());
}

TEST(EpochOrder, ShufflesByTheKeyAlone) {
  const Rows rows = pass(50, {50}, 1)[0];
  EXPECT_EQ(rows, pass(50, {50}, 1)[0]);
  EXPECT_NE(rows, pass(50, {50}, 2)[0]);
  EXPECT_TRUE(std::ranges::is_permutation(rows, pass(50, {50, false}, 1)[0]));
}

TEST(LazyShuffle, GivesEachNumberOnce) {
  LazyShuffle order(100, RandomKey(3));
  std::set<int64_t> seen;
  while (order.remaining() > 0) seen.insert(order.next());
  EXPECT_EQ(seen.size(), 100);
  EXPECT_EQ(*seen.begin(), 0);
  EXPECT_EQ(*seen.rbegin(), 99);
}

TEST(BatchReader, ScalesPixelsConvertsLabelsAndAllocatesNothing) {
  const Model model = builtin("xor");
  const auto whole = dataset_of(Tensor::of<uint8_t>({3, 2}, {0, 51, 255, 7, 1, 2}),
                                Tensor::of<uint8_t>({3}, {0, 1, 0}), true);
  const auto part = subset(whole, {2, 1, 0});
  BatchReader reader = must(BatchReader::create(*part, model, 2));
  const Rows rows{1, 2};
  ASSERT_TRUE(reader.read(rows).ok());

  const int64_t before = allocations;
  ASSERT_EQ(reader.read(std::span(rows).first(1))->data[0].shape[0], 1);
  const Result<BatchView> batch = reader.read(rows);
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(elements<float>(Tensor(batch->data[0])), (std::vector<float>{1, 7 / 255.0F, 0, 0.2F}));
  EXPECT_EQ(elements<int64_t>(Tensor(batch->targets[0])), (Rows{1, 0}));
}

TEST(BatchReader, NormalisesAsTheModelAsks) {
  Model model = builtin("xor");
  model.data.input_scales = {{.mean = {1, 10}, .deviation = {2, 5}}};
  const auto data = dataset_of(Tensor::of<float>({2, 2}, {3, 0, 1, 20}), Tensor(DType::kInt64, {2}));
  BatchReader reader = must(BatchReader::create(*data, model, 2));
  EXPECT_EQ(elements<float>(Tensor(must(reader.read(Rows{0, 1})).data[0])),
            (std::vector<float>{1, -2, 0, 2}));
  model.data.input_scales = {{.mean = {1, 2, 3}, .deviation = {1, 1, 1}}};
  EXPECT_TRUE(fails_with(BatchReader::create(*data, model, 2), {"3 means"}));
}

TEST(Fit, AcceptsOnlyShapesThatMeanTheSame) {
  const Model lenet = builtin("lenet");
  for (const Shape& shape : {Shape{784}, Shape{28, 28}, Shape{1, 28, 28}, Shape{28, 28, 1}}) {
    EXPECT_EQ(must(fit_layout(*blank(shape), lenet)).columns[0].shape, (Shape{1, 28, 28}));
  }
  EXPECT_TRUE(fails_with(fit_layout(*blank({783}), lenet), {"sample", "783 values", "1, 28, 28]"}));
  EXPECT_TRUE(fails_with(fit_layout(*blank({14, 56}), lenet), {"[14, 56]"}));
  EXPECT_TRUE(
      fails_with(fit_layout(*blank({32, 32, 3}), builtin("flare_cifar")), {"[32, 32, 3]", "3, 32, 32]"}));
}

TEST(Fit, NamesTheFirstBadValue) {
  const Model model = builtin("xor");
  const auto check = [&](float input, float label) {
    return check_examples(
        *dataset_of(Tensor::of<float>({2, 2}, {0, 0, 0, input}), Tensor::of<float>({2}, {1, label})), model);
  };
  EXPECT_TRUE(check(1, 1).ok());
  EXPECT_TRUE(check(1, kIgnoredLabel).ok());
  EXPECT_TRUE(fails_with(check(1, 2), {"sample: example 2", "label 2", "0 to 1"}));
  EXPECT_TRUE(fails_with(check(1, -1), {"label -1"}));
  EXPECT_TRUE(fails_with(check(1, 0.5), {"label 0.5", "whole"}));
  EXPECT_TRUE(fails_with(check(NAN, 1), {"example 2", "finite"}));
}

TEST(Fit, FindsTheClassAxis) {
  EXPECT_EQ(class_axis(Shape{4, 10}, Shape{4}), 1);
  EXPECT_EQ(class_axis(Shape{4, 20, 90}, Shape{4, 20}), 2);
  EXPECT_EQ(class_axis(Shape{4, 90, 20}, Shape{4, 20}), 1);
  EXPECT_EQ(class_axis(Shape{4, 1}, Shape{4}), std::nullopt);
  EXPECT_EQ(class_axis(Shape{4, 3}, Shape{4, 3}), std::nullopt);
}

TEST(Dataset, RefusesColumnsOfDifferentLengths) {
  EXPECT_TRUE(fails_with(
      dataset_in_memory({"user 7", {{Tensor(DType::kFloat32, {3, 2})}}, {{Tensor(DType::kInt64, {2})}}}),
      {"user 7", "3 examples", "2 in the labels"}));
}

}  // namespace
}  // namespace redpoll

// A frozen prefix is computed once for each example, and only where that changes nothing.
#include "engine/model/builtin.h"
#include "engine/model/trainable.h"
#include "engine/runtime/trainer.h"
#include "support/expect.h"

namespace redpoll {
namespace {

constexpr int64_t kExamples = 8;

// Examples of random numbers, or all zeros.
struct Numbered {
  Numbered(const Model& model, const std::vector<int64_t>& rows, bool are_blank = false) {
    const BatchInput input = data_inputs(model)[0];
    Shape shape = example_shape(*input.program, input.input->spec);
    shape[0] = std::ssize(rows);
    x = Tensor(DType::kFloat32, shape);
    y = Tensor::of<int64_t>({shape[0]}, rows);
    const int64_t each = x.size() / shape[0];
    for (int64_t i = 0; i < x.size() && !are_blank; ++i)
      x.as<float>()[i] = static_cast<float>(Random(RandomKey(rows[i / each] * each + i % each)).uniform());
    views = {x.view(), y.view()};
  }

  BatchView batch() const { return {std::span(views).first(1), std::span(views).last(1)}; }

  Tensor x;
  Tensor y;
  std::vector<TensorView> views;
};

// The losses of two epochs in different orders. The second is given blank examples if `hides`, which only a
// trainer that has kept the prefix can overlook.
std::vector<float> losses_of(const std::string& name, int64_t max_bytes, bool hides) {
  Model model = must(builtin_model(name, 0));
  const auto last = std::find_if(model.state.rbegin(), model.state.rend(),
                                 [](const StateTensor& one) { return one.trainable; });
  must(set_trainable(model, std::vector{last->name.substr(0, last->name.rfind('.')) + ".*"}));
  Trainer trainer = must(Trainer::create(std::make_shared<const Model>(model)));
  trainer.keep_prefix(kExamples, max_bytes);
  std::vector<float> losses;
  for (const std::vector<int64_t>& rows :
       {std::vector<int64_t>{0, 1, 2, 3}, {4, 5, 6, 7}, {6, 1, 3, 4}, {7, 0, 5}})
    losses.push_back(must(trainer.step(Numbered(model, rows, hides && losses.size() >= 2).batch(), rows)));
  return losses;
}

TEST(FrozenPrefix, IsComputedOnlyInTheFirstEpoch) {
  const std::vector<float> plain = losses_of("lenet", 0, false);
  const std::vector<float> kept = losses_of("lenet", 1 << 20, true);
  for (size_t step = 0; step < plain.size(); ++step) EXPECT_FLOAT_EQ(kept[step], plain[step]) << step;
  EXPECT_NE(losses_of("lenet", 0, true)[2], plain[2]);
}

TEST(FrozenPrefix, IsNotKeptBeyondItsMemory) {
  EXPECT_EQ(losses_of("lenet", 100, true), losses_of("lenet", 0, true));
}

TEST(FrozenPrefix, EndsAtABatchNormThatTrains) {
  EXPECT_EQ(losses_of("resnet8", 1 << 30, false), losses_of("resnet8", 0, false));
}

}  // namespace
}  // namespace redpoll

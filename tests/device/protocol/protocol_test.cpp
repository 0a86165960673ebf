#include <cmath>

#include "device/formats/redpoll/redpoll_file.h"
#include "device/formats/safetensors.h"
#include "device/protocol/json_messages.h"
#include "device/protocol/payloads.h"
#include "engine/model/builtin.h"
#include "support/expect.h"

namespace redpoll::protocol {
namespace {

using std::chrono::milliseconds;

template <class Message>
void expect_written_as(const Message& message, std::string_view json) {
  EXPECT_EQ(encode(message), json);
  EXPECT_EQ(encode(must(decode<Message>(json))), json);
}

TEST(Messages, HaveTheirPublishedForm) {
  expect_written_as(Enrolment{"a\"b"}, R"({"device":"a\"b"})");
  expect_written_as(Membership{"1", "job", "d", "c"},
                    R"({"job_id":"1","job_name":"job","device":"d","credential":"c"})");
  expect_written_as(
      TaskRequest{{{"platform", "ios"}}, true},
      R"({"info":{"platform":"ios"},"can_evaluate":true,"is_new_run":false,"takes_base":false,"wants_final":false})");
  expect_written_as(TaskReply(Wait{"paused", "", milliseconds(40)}),
                    R"({"status":"retry","reason":"paused","retry_after_ms":40})");
  expect_written_as(TaskReply(JobDone{"used"}), R"({"status":"done","reason":"used"})");
  expect_written_as(TaskDecline{"memory", "2 GB"}, R"({"reason":"memory","message":"2 GB"})");
  expect_written_as(Score{5, 4, 0.1, 3, 2, 3, 3, 4, 6, 0.5, 2, 1.5},
                    R"({"examples":5,"loss_weight":4,"loss_sum":0.1,"labels":3,"correct":2,"top_k_labels":3,)"
                    R"("top_k_correct":3,"tokens":4,"values":6,"absolute_error_sum":0.5,"pairs":2.0,)"
                    R"("ordered_pairs":1.5})");
  expect_written_as(Receipt{"accepted", true}, R"({"outcome":"accepted","repeated":true})");
  expect_written_as(Refusal{"revoked", "no"}, R"({"error":{"reason":"revoked","message":"no"}})");
}

TaskOffer sent(const TaskOffer& offer) {
  return std::get<TaskOffer>(must(decode<TaskReply>(encode(TaskReply(offer)))));
}

TEST(Messages, ATaskKeepsEveryBitOfItsNumbers) {
  TaskOffer offer{
      7, "train", "id", 3, UINT64_MAX - 1, milliseconds(9), {"/p", 10, UINT32_MAX}, {"/w", 1LL << 40, 1}};
  offer.config = Tree::Table{{"handlers", Tree::List{"@a"}}};
  offer.local = {.epochs = 2,
                 .batching = {.batch_size = 5, .shuffle = false, .drop_last = true, .smallest = 2},
                 .optimizer = {.rule = OptimizerRule::kAdamW,
                               .learning_rate = 0.1 / 3,
                               .beta1 = 0.8,
                               .epsilon = 1e-300,
                               .amsgrad = true,
                               .max_gradient_norm = 5},
                 .proximal_mu = 0.25};
  const TaskOffer back = sent(offer);
  EXPECT_EQ(encode(TaskReply(back)), encode(TaskReply(offer)));
  EXPECT_EQ(back.seed, offer.seed);
  EXPECT_EQ(back.local.batching.smallest, 2);
  EXPECT_EQ(back.local.proximal_mu, 0.25);
  const Optimizer& adam = back.local.optimizer;
  EXPECT_TRUE(adam.rule == OptimizerRule::kAdamW && adam.amsgrad && adam.epsilon == 1e-300 &&
              adam.beta1 == 0.8);

  Random random{RandomKey()};
  for (int i = 0; i < 300; ++i) {
    const double rate = std::ldexp(random.uniform(), -i);
    offer.local.optimizer = {.learning_rate = rate, .momentum = 0.9, .nesterov = true};
    const Optimizer sgd = sent(offer).local.optimizer;
    EXPECT_TRUE(sgd.learning_rate == rate && sgd.momentum == 0.9 && sgd.nesterov) << rate;
  }
}

TEST(Messages, UnknownKeysAndNullOptionsArePassedOver) {
  EXPECT_TRUE(must(decode<TaskRequest>(R"({"later":[{}],"info":null,"can_evaluate":true})")).can_evaluate);
  EXPECT_FALSE(must(decode<TaskRequest>("")).can_evaluate);
  EXPECT_FALSE(must(decode<Score>(encode(Score{1, 1, INFINITY}))).check().ok());
}

TEST(Messages, AnErrorNamesTheKey) {
  EXPECT_TRUE(fails_with(decode<Enrolment>("{}"), {"'device' is missing"}));
  EXPECT_TRUE(fails_with(decode<Enrolment>("[]"), {"object"}));
  EXPECT_TRUE(fails_with(decode<Enrolment>(""), {"not valid JSON"}));
  EXPECT_TRUE(fails_with(decode<Enrolment>(R"({"device":"a\n"})"), {"'device'", "control"}));
  EXPECT_TRUE(fails_with(decode<Enrolment>(encode(Enrolment{"a", "short"})), {"'credential'"}));
  EXPECT_TRUE(fails_with(decode<Enrolment>(encode(Enrolment{"a", std::string(40, '.')})), {"'credential'"}));
  EXPECT_TRUE(fails_with(decode<TaskRequest>(R"({"info":{"a":1}})"), {"'info'", "strings"}));
  EXPECT_TRUE(fails_with(decode<TaskRequest>(encode(TaskRequest{{{"a", std::string(257, 'x')}}})), {"256"}));
  EXPECT_TRUE(fails_with(decode<TaskRequest>(std::string(kMaxRequestBytes, ' ') + "{}"), {"limit"}));
  EXPECT_TRUE(fails_with(decode<Score>(R"({"examples":1.5})"), {"'examples'", "whole"}));
  EXPECT_TRUE(fails_with(decode<TaskReply>(R"({"status":"OK"})"), {"'status'"}));
  EXPECT_TRUE(fails_with(decode<TaskReply>(R"({"status":"retry","reason":"","retry_after_ms":-1})"),
                         {"'retry_after_ms'"}));
  std::string task = encode(TaskReply(TaskOffer()));
  EXPECT_TRUE(fails_with(decode<TaskReply>(task.replace(task.find("sgd"), 3, "lion")),
                         {"'task.local.optimizer'", "upgrade"}));
}

TEST(Messages, ADeviceIdThatIsNoTextIsCalledThat) {
  EXPECT_TRUE(fails_with(check_device_id("caf\xE9"), {"not UTF-8", "byte 3"}));
  EXPECT_TRUE(check_device_id("caf\xC3\xA9").ok());
}

// A frozen tensor, and a part of each kind.
class Payloads : public testing::Test {
 public:
  Payloads() {
    model.state[0].trainable = false;
    model.state.push_back({"mean", StateKind::kBuffer, false, {}, Tensor::of<float>({2}, {1, 2})});
    model.state.push_back({"steps", StateKind::kBuffer, false, {}, Tensor::of<int32_t>({}, {3})});
    layout = update_layout(model, std::vector<size_t>{4, 5});
    update = {std::vector<float>(layout.differences, 0.5F), {-1, 4}, {9}, 12, 0.1 / 3};
    update.differences[5] = -2;
  }

  // Of the update's file after `change`.
  std::string fault_after(void (*change)(SafetensorsView&)) {
    const Bytes file = encode_update(update, model, layout);
    SafetensorsView content = must(view_safetensors(file));
    change(content);
    const auto fault = must(decode_update(write_safetensors_view(content), model, layout, back));
    return fault ? fault->detail : "none";
  }

  Model model = must(builtin_model("xor", 0));
  UpdateLayout layout;
  Update update;
  Update back;
};

TEST_F(Payloads, AProgramHasOnlyTheNumbersThatNeverChange) {
  const Bytes program = encode_program(model, layout);
  Model received = must(decode_program(program));
  EXPECT_EQ(received.state[1].value, Tensor(DType::kFloat32, {4}));
  EXPECT_EQ(encode_program(received, layout), program);
  set_weights(received, layout, weights_of(model, layout));
  EXPECT_EQ(received, model);
  EXPECT_TRUE(fails_with(read_redpoll(program), {"leaves out"}));
  EXPECT_TRUE(fails_with(decode_program(program, 20), {"leaves out"}));

  const Model large = must(builtin_model("mlp", 0));
  EXPECT_LT(encode_program(large, update_layout(large, {})).size(), 10'000U);
}

TEST_F(Payloads, AnUpdateComesBackExactly) {
  EXPECT_EQ(fault_after([](SafetensorsView&) {}), "none");
  EXPECT_EQ(std::tie(back.differences, back.values, back.counters, back.examples, back.loss),
            std::tie(update.differences, update.values, update.counters, update.examples, update.loss));
  update.loss = INFINITY;
  EXPECT_EQ(fault_after([](SafetensorsView&) {}), "none");
  EXPECT_TRUE(back.has_loss && !std::isfinite(back.loss));
  update.has_loss = false;
  EXPECT_EQ(fault_after([](SafetensorsView&) {}), "none");
  EXPECT_TRUE(!back.has_loss && !find_fault(back, layout));
}

TEST_F(Payloads, AnUpdateMayHaveAnyFloatType) {
  const NamedTensors tensors = must(read_safetensors(encode_update(update, model, layout)));
  for (const DType dtype : {DType::kFloat64, DType::kFloat16, DType::kBFloat16}) {
    SafetensorsView content{.metadata = {{"examples", "1"}}};
    std::vector<Tensor> converted;
    converted.reserve(tensors.size());
    for (const auto& [name, tensor] : tensors) {
      const Tensor& one =
          converted.emplace_back(tensor.view(), is_floating(tensor.dtype()) ? dtype : DType::kInt8);
      content.tensors.push_back({name, one.dtype(), one.shape(), one.bytes()});
    }
    const Bytes file = write_safetensors_view(content);
    EXPECT_LE(file.size(), max_update_bytes(model, layout));
    back = {};
    EXPECT_FALSE(must(decode_update(file, model, layout, back)));
    EXPECT_EQ(std::tie(back.differences, back.values, back.counters),
              std::tie(update.differences, update.values, update.counters));
  }
}

TEST_F(Payloads, AWrongUpdateIsAFaultAndWhatIsNoFileIsAnError) {
  using View = SafetensorsView;
  EXPECT_EQ(fault_after([](View& file) { file.tensors.pop_back(); }), "'mean' is missing");
  EXPECT_EQ(fault_after([](View& file) {
              file.tensors.push_back({"linear1.weight", DType::kFloat32, {0}});
            }),
            "'linear1.weight' is not a tensor that the job trains");
  EXPECT_EQ(fault_after([](View& file) {
              file.tensors.back().shape = {1, 2};
            }),
            "'mean' should have shape [2], but has [1, 2]");
  EXPECT_EQ(fault_after([](View& file) { file.tensors.back().dtype = DType::kInt32; }),
            "'mean' should be float32, but is int32");
  EXPECT_EQ(fault_after([](View& file) { file.metadata["examples"] = "3.5"; }),
            "the metadata needs 'examples', a whole number as a string");
  EXPECT_EQ(fault_after([](View& file) { file.metadata["loss"] = "low"; }),
            "the metadata's 'loss' should be a number as a string");
  const Bytes file = encode_update(update, model, layout);
  for (size_t size = 0; size < file.size(); size += 7)
    EXPECT_TRUE(
        fails_with(decode_update(std::span(file).first(size), model, layout, back), {"not safetensors"}));
}

}  // namespace
}  // namespace redpoll::protocol

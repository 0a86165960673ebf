#include "device/data/transforms.h"
#include "device/runner/clients/flare_payloads.h"
#include "device/runner/fakes.h"
#include "device/task/scoring.h"
#include "engine/model/trainable.h"

namespace redpoll::sdk {
namespace {

using Made = Result<std::shared_ptr<Component>>;

TEST(Components, RunInOrderWithTheAppsBeforeTheJobs) {
  World world;
  world.rounds = 1;
  world.local.epochs = 1;
  std::string trail;
  const auto noting = [&](const std::string& word) {
    return [&trail, word](auto&, Context&) {
      trail += word + " ";
      return Status();
    };
  };
  const auto word_of = [](const Arguments& arguments) {
    return *arguments.tree.find_as<std::string>("word");
  };
  RunnerOptions& app = world.options;
  app.registry.add("F", [&](const Arguments& given) -> Made {
    return std::make_shared<FilterOf>(noting(word_of(given)));
  });
  app.registry.add("T", [&](const Arguments& given) -> Made {
    return std::make_shared<TransformOf>(noting(word_of(given)));
  });
  app.registry.add("H", [&](const Arguments&) -> Made { return std::make_shared<HandlerOf>(noting("job")); });
  app.in_filters = {std::make_shared<FilterOf>(noting("app-in"))};
  app.out_filters = {std::make_shared<FilterOf>(noting("app-out"))};
  app.handlers = {std::make_shared<HandlerOf>([&](const Event& event, Context& context) {
    EXPECT_EQ(event.result != nullptr, event.type == kAfterTrain);
    EXPECT_EQ(context.components.size(), 6);
    trail += text(event.type, " ");
    return Status();
  })};
  world.local.batching.batch_size = 10;
  world.config = json(R"({"components": [
      {"type": "Trainer.DLTrainer", "name": "mine", "args": {"transforms": ["@b", "@a"]}},
      {"type": "T", "name": "a", "args": {"word": "a"}}, {"type": "T", "name": "b", "args": {"word": "b"}},
      {"type": "F", "name": "in", "args": {"word": "job-in"}}, {"type": "F", "name": "out", "args": {"word": "job-out"}},
      {"type": "H", "name": "handler"}],
    "executors": {"*": "@mine"}, "in_filters": ["@in"], "out_filters": ["@out"], "handlers": ["@handler"]})");
  EXPECT_EQ(world.run().accepted, 1) << world.log;
  EXPECT_EQ(trail, "app-in job-in before_train job b a loss_generated job after_train job app-out job-out ");
}

TEST(Components, AConfigThatCannotBeBuiltIsRefused) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {R"({"components": [{"type": "Transform.Flop", "name": "a"}]})", "the nearest is 'Transform.Flip'"},
      {R"({"components": [{"name": "a"}]})", "no type"},
      {R"({"components": [{"type": "ETTrainer", "name": "a", "arg": {}}]})", "unknown key 'arg'"},
      {R"({"components": [{"type": "Optimizer.SGD", "name": "a", "args": {"amsgrad": true}}]})", "'amsgrad'"},
      {R"({"components": [{"type": "ETTrainer"}]})", "no name"},
      {R"({"components": [{"type": "ETTrainer", "name": "a"}, {"type": "ETTrainer", "name": "a"}]})",
       "two components"},
      {R"({"components": [{"type": "ETTrainer", "name": "a", "args": {"x": [{"y": "@b"}]}},
                          {"type": "ETTrainer", "name": "b", "args": {"x": "@a"}}]})",
       "cycle"},
      {R"({"out_filters": ["@clip"]})", "'@clip' names no component"},
      {R"({"out_filters": ["clip"]})", "'clip' is not a filter"},
      {R"({"out_filters": "@clip"})", "should be a list"},
      {R"({"filters": ["@clip"]})", "in_filters or out_filters"},
      {R"({"components": [{"type": "ETTrainer", "name": "a"}], "in_filters": ["@a"]})",
       "'@a' is not a filter"},
      {R"({"executors": {"train": {"type": "ETTrainer", "args": {"lr": "fast"}}}})", "'lr' must be a number"},
      {R"({"executors": {"train": {"type": "ETTrainer", "args": {"epoch": 0}}}})",
       "'epoch' must be at least 1"},
      {R"({"executors": {"train": {"type": "ETTrainer", "args": {"optimizer": "sgd"}}}})",
       "not an optimizer"},
      {R"({"components": [{"type": "Optimizer.SGD", "name": "a", "args": {"momentun": 1}}]})", "'momentun'"},
      {R"({"components": [{"type": "Transform.Crop", "name": "a", "args": {"size": 0}}]})", "size should be"},
      {R"({"components": [{"type": "Transform.Normalize", "name": "a", "args": {"mean": 0, "std": 0}}]})",
       "above 0"},
  };
  for (const auto& [config, saying] : cases)
    EXPECT_TRUE(fails_with(assemble(json(config), Registry()), {saying}));
}

TEST(Components, AChainOfReferencesIsLimited) {
  const auto chain = [](int links) {
    Tree::List components;
    for (int link = 0; link < links; ++link) {
      Tree::Table arguments;
      if (link + 1 < links) arguments.emplace_back("next", text("@", link + 1));
      components.emplace_back(
          Tree::Table{{"type", "Filter.NoOpFilter"}, {"name", text(link)}, {"args", std::move(arguments)}});
    }
    return assemble(Tree::Table{{"components", std::move(components)}}, Registry());
  };
  EXPECT_EQ(must(chain(32)).components.size(), 32);
  EXPECT_TRUE(fails_with(chain(33), {"32 components in a chain"}));
}

TEST(Components, OneIsKeptUntilItOrWhatItNamesChanges) {
  const auto config = [](double rate) {
    return json(
        text(R"({"components": [{"type": "ETTrainer", "name": "trainer", "args": {"optimizer": "@sgd"}},
        {"type": "Optimizer.SGD", "name": "sgd", "args": {"lr": )",
             rate, R"(}}, {"type": "Filter.NoOpFilter", "name": "f"}]})"));
  };
  const Assembly first = must(assemble(config(0.5), Registry()));
  EXPECT_EQ(must(assemble(config(0.5), Registry(), first)).components, first.components);
  const Assembly second = must(assemble(config(0.25), Registry(), first));
  EXPECT_EQ(second.components.at("f"), first.components.at("f"));
  EXPECT_NE(second.executor_for("train"), first.executor_for("train"));
}

struct Training {
  Context context{.task_name = "train", .model = std::make_shared<const Model>(builtin("xor"))};
  std::shared_ptr<Streamed> data = std::make_shared<Streamed>(points(25));

  Dxo run(std::string_view arguments, std::string_view meta = "{}") {
    context.data_source = source_of(data, data);
    const Assembly assembly = must(assemble(json(text(R"({"components": [
        {"type": "Optimizer.Adam", "name": "adam", "args": {"lr": 0.02, "betas": [0.5, 0.75]}},
        {"type": "Loss.CrossEntropyLoss", "name": "loss"}, {"type": "Trainer.DLTrainer", "name": "trainer", "args": )",
                                                      arguments, "}]}")),
                                            Registry()));
    return must(
        assembly.executor_for(context.task_name)->execute({.meta = json(meta)}, context, AbortSignal()));
  }
};

TEST(TrainerExecutor, TakesSettingsFromTheTaskAndElseFromItsArguments) {
  const auto settings = [](std::string_view arguments, std::string_view meta) {
    Tree result = Training().run(arguments, meta).meta;
    std::get<Tree::Table>(result.value).pop_back();  // the loss
    return to_json(result);
  };
  EXPECT_EQ(settings("{}", "{}"), R"({"dataset_size":25,"batch_size":10,"num_epochs":1,"lr":0.1})");
  const char* own = R"({"epoch": 2, "lr": 0.5, "batch_size": 3})";
  EXPECT_EQ(settings(own, "{}"), R"({"dataset_size":25,"batch_size":3,"num_epochs":2,"lr":0.5})");
  EXPECT_EQ(settings(own, R"({"params": {"learning_rate": 0.25, "batch_size": 7, "num_epochs": 3}})"),
            R"({"dataset_size":25,"batch_size":7,"num_epochs":3,"lr":0.25})");
}

TEST(TrainerExecutor, StreamsEachEpochKeepsAShortBatchAndReportsEachLoss) {
  Training training;
  std::string events;
  training.context.handlers = {std::make_shared<HandlerOf>([&](const Event& event, Context&) {
    EXPECT_GT(*event.data.find_as<double>("loss"), 0);
    events += text(*event.data.find_as<int64_t>("epoch"), ":", *event.data.find_as<int64_t>("iter"), " ");
    return Status();
  })};
  training.run(R"({"epoch": 2})");
  EXPECT_EQ(training.data->calls, "reset 10 10 5 reset 10 10 5 ");
  EXPECT_EQ(events, "0:0 0:1 0:2 1:0 1:1 1:2 ");
}

TEST(TrainerExecutor, UsesItsOptimizerAndLossAndGivesTrainableWeightsOrTheirDifference) {
  Model model = builtin("xor");
  must(set_trainable(model, std::vector<std::string>{"linear2.bias"}));
  Trainer by_hand = must(
      Trainer::create(std::make_shared<const Model>(model),
                      {.rule = OptimizerRule::kAdam, .learning_rate = 0.02, .beta1 = 0.5, .beta2 = 0.75}));
  const auto examples = points(25);
  BatchReader reader = must(BatchReader::create(*examples, model, 25));
  EpochOrder order(25, {25, false});
  for (int epoch = 0; epoch < 3; ++epoch) {
    order.start(RandomKey());
    must(by_hand.step(must(reader.read(order.next()))));
  }
  Tensor expected = *find_tensor(by_hand.state_dict(), "linear2.bias");

  model.loss.reset();
  model.other_losses.clear();
  Training training;
  training.context.model = std::make_shared<const Model>(model);
  const std::string arguments = R"({"optimizer": "@adam", "loss_fn": "@loss", "epoch": 3, "batch_size": 25)";
  const Dxo weights = training.run(arguments + R"(, "result": "weights"})");
  EXPECT_EQ(weights.kind, kModel);
  EXPECT_EQ(weights.weights, (NamedTensors{{"linear2.bias", expected}}));
  const Dxo difference = training.run(arguments + "}");
  subtract(expected, *find_tensor(state_dict(model), "linear2.bias"));
  EXPECT_EQ(difference.kind, kModelDiff);
  EXPECT_EQ(difference.weights, (NamedTensors{{"linear2.bias", expected}}));
}

TEST(TrainerExecutor, AResultOfWeightsReachesTheServerAsTheirDifference) {
  World usual;
  World other;
  usual.options.device = other.options.device = "phone";
  other.config =
      json(R"({"executors": {"train": {"type": "Trainer.DLTrainer", "args": {"result": "weights"}}}})");
  usual.run();
  EXPECT_EQ(other.run().accepted, 2);
  EXPECT_EQ(other.results, usual.results);
}

TEST(TrainerExecutor, ScoresHeldOutData) {
  World world;
  world.task_name = "evaluate";
  world.options.data_source = source_of(nullptr, std::make_shared<Streamed>(points(25, 3)));
  EXPECT_EQ(world.run().accepted, 2);
  const auto sent = must(protocol::decode<Score>(world.results.begin()->second));
  Trainer trainer = must(Trainer::create(std::make_shared<const Model>(world.model)));
  const Score expected = must(score_examples(trainer, *points(25, 3), 0, 25));
  EXPECT_EQ(sent.labels, 25);
  EXPECT_EQ(sent.correct, expected.correct);
  EXPECT_NEAR(sent.loss(), expected.loss(), 1e-6);
}

// Of two channels of 2 x 3, numbered from 1.
std::vector<float> transformed(std::string_view list, bool is_training, uint64_t key = 0) {
  Batch batch{{Tensor::of<int64_t>({1, 2, 2, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12})}};
  must(must(builtin_transforms(json(list)))(batch, RandomKey(key), is_training));
  return elements<float>(batch.inputs[0]);
}

TEST(Transforms, GiveHandWorkedValues) {
  using Values = std::vector<float>;
  EXPECT_EQ(transformed(R"([{"type": "flip", "p": 1}])", true),
            (Values{3, 2, 1, 6, 5, 4, 9, 8, 7, 12, 11, 10}));
  EXPECT_EQ(transformed(R"([{"type": "flip", "p": 1, "vertical": true}])", true),
            (Values{4, 5, 6, 1, 2, 3, 10, 11, 12, 7, 8, 9}));
  EXPECT_EQ(transformed(R"([{"type": "flip", "p": 1}, {"type": "crop", "size": [2, 1]}])", false),
            (Values{2, 5, 8, 11}));
  EXPECT_EQ(
      transformed(
          R"([{"type": "crop", "size": [1, 5], "padding": [0, 1]}, {"type": "normalise", "mean": [1, 7], "std": [1, 2]}])",
          false),
      (Values{-1, 0, 1, 2, -1, -3.5, 0, 0.5, 1, -3.5}));
}

TEST(Transforms, DrawEveryOutcomeFromTheKeyAlone) {
  std::map<std::vector<float>, int> counts;
  const char* list = R"([{"type": "crop", "padding": 1}, "flip"])";
  for (uint64_t key = 0; key < 900; ++key) ++counts[transformed(list, true, key)];
  EXPECT_EQ(counts.size(), 3 * 3 * 2);
  for (const auto& entry : counts) EXPECT_NEAR(entry.second, 50, 25);
  EXPECT_EQ(transformed(list, true, 5), transformed(list, true, 5));
}

TEST(FlareClient, SendsAWeightThatAFilterHasAddedToTheTask) {
  const Dxo result{kModelDiff, {{"extra", Tensor::of<float>({2}, {1, 2})}}};
  Bytes body;
  append_flare_result(body, must(load_for_training(builtin("xor"))), result, result);
  EXPECT_TRUE(as_text(body).ends_with(R"("data":[1,2]}}})")) << as_text(body);
}

TEST(FlareClient, ReadsOnlyEvenListsAndBase64) {
  EXPECT_EQ(must(protocol::read_nested_numbers(" [[1, -2.5e1] ,[3,4]] ")),
            Tensor::of<double>({2, 2}, {1, -25, 3, 4}));
  EXPECT_EQ(must(protocol::read_nested_numbers("7")), Tensor::of<double>({}, {7}));
  for (const char* bad : {"", "[1,[2]]", "[[1],2]", "[[1],[2,3]]", "[[],[1]]", "[1,]", "[1 2]", "[\"1\"]",
                          "[1]]", "[[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]"})
    EXPECT_FALSE(protocol::read_nested_numbers(bad).ok()) << bad;
  EXPECT_EQ(as_text(must(protocol::read_base64(R"("Pz8\/YQ==")"))), "???a");
  EXPECT_TRUE(fails_with(protocol::read_base64(R"("YQ*=")"), {"character 3"}));
}

}  // namespace
}  // namespace redpoll::sdk

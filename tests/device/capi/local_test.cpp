// Tensors, models, local training and the self-test, through the C interface.
#include <cmath>

#include "device/capi/app.h"
#include "engine/model/builtin.h"
#include "host/interop/bundle/make_bundle.h"
#include "host/interop/bundle/write_bundle.h"

namespace app {
namespace {

constexpr const char* kBias = "linear2.bias";

std::string file_of(const redpoll_model* model) {
  Bytes bytes;
  must(redpoll_model_to_bytes(model, bytes.out()));
  return text_of(bytes);
}

TEST(Tensors, AreKeptByNameAndSurviveAFile) {
  Tensors tensors, again;
  Bytes file;
  must(redpoll_tensors_create(tensors.out()));
  must(redpoll_tensors_set(tensors, "x", &kY));
  must(redpoll_tensors_set(tensors, "y", &kY));
  must(redpoll_tensors_set(tensors, "x", &kX));
  static_cast<float*>(redpoll_tensors_edit(tensors, 0))[0] = 5;
  must(redpoll_tensors_remove(tensors, "y"));
  must(redpoll_tensors_to_bytes(tensors, file.out()));
  must(redpoll_tensors_from_bytes(redpoll_bytes_data(file), redpoll_bytes_size(file), again.out()));
  EXPECT_EQ(floats_of(again, "x"), (std::vector<float>{5, 0, 0, 1, 1, 0, 1, 1}));
  EXPECT_STREQ(redpoll_tensors_name(again, 0), "x");
  EXPECT_EQ(redpoll_tensors_name(again, 1), nullptr);
  EXPECT_TRUE(fails(redpoll_tensors_remove(again, "y"), REDPOLL_NOT_FOUND, "'y'"));
}

TEST(Tensors, UnsoundOnesAreRefused) {
  const int64_t negative[] = {-1}, huge[] = {1 << 20, 1 << 20};
  const std::pair<redpoll_tensor, const char*> cases[] = {
      {{99, 2, kShape, kPoints}, "dtype"},
      {{REDPOLL_FLOAT32, -1, kShape, kPoints}, "rank"},
      {{REDPOLL_FLOAT32, 17, kShape, kPoints}, "rank"},
      {{REDPOLL_FLOAT32, 2, nullptr, kPoints}, "shape is null"},
      {{REDPOLL_FLOAT32, 2, kShape, nullptr}, "data is null"},
      {{REDPOLL_FLOAT32, 1, kShape, reinterpret_cast<const char*>(kPoints) + 1}, "aligned"},
      {{REDPOLL_FLOAT32, 1, negative, kPoints}, "-1"},
      {{REDPOLL_FLOAT32, 2, huge, kPoints}, "1048576"}};
  Tensors tensors;
  must(redpoll_tensors_create(tensors.out()));
  for (const auto& [tensor, part] : cases) {
    EXPECT_NE(redpoll_tensors_set(tensors, "x", &tensor), REDPOLL_OK) << part;
    EXPECT_NE(std::string(redpoll_last_error()).find(part), std::string::npos) << redpoll_last_error();
  }
  EXPECT_EQ(redpoll_tensors_count(tensors), 0);
}

TEST(Errors, ALongMessageIsCutBetweenLetters) {
  std::string message;
  while (message.size() < 9000) message += "é";
  EXPECT_EQ(redpoll_fail(REDPOLL_IO, message.c_str()), REDPOLL_IO);
  EXPECT_EQ(redpoll_last_error(), message.substr(0, 4094));
}

TEST(Structs, MayBeOlderOrNewerThanTheLibrary) {
  const Dataset data = xor_arrays();
  const auto train = [&](const void* options) {
    return redpoll_model_train(xor_model(), data, static_cast<const redpoll_train_options*>(options),
                               nullptr);
  };
  struct {
    redpoll_train_options known;
    int64_t added;
  } newer{{sizeof newer}, 0};
  EXPECT_EQ(train(&newer), REDPOLL_OK);
  newer.added = 1;
  EXPECT_TRUE(fails(train(&newer), REDPOLL_UNSUPPORTED, "does not know"));

  redpoll_train_options options{.struct_size = sizeof options, .batch_size = -1};
  EXPECT_TRUE(fails(train(&options), REDPOLL_INVALID, "batch_size"));
  options.struct_size = offsetof(redpoll_train_options, batch_size);
  EXPECT_EQ(train(&options), REDPOLL_OK);
  options.struct_size = 0;
  EXPECT_TRUE(fails(train(&options), REDPOLL_INVALID, "struct_size"));
}

TEST(Model, TrainsTheSameWithOptionsByNameAsWithTheirMembers) {
  const Dataset data = xor_arrays();
  const auto trained = [&](redpoll_train_options options) {
    options.struct_size = sizeof options;
    const Model model = xor_model();
    must(redpoll_model_train(model, data, &options, nullptr));
    return file_of(model);
  };
  redpoll_optimizer adam = redpoll_adamw(0.05);
  adam.beta2 = 0.5;
  const std::string plain = trained({.epochs = 20, .optimizer = &adam});
  adam.amsgrad = true;
  const std::string by_members = trained({.epochs = 20, .optimizer = &adam});
  EXPECT_NE(by_members, plain);
  EXPECT_EQ(
      by_members,
      trained(
          {.json =
               R"({"epochs": 20, "optimizer": "adamw", "learning_rate": 0.05, "beta2": 0.5, "amsgrad": true})"}));
  adam.amsgrad = false;
  adam.json = R"({"amsgrad": true})";
  EXPECT_EQ(by_members, trained({.epochs = 20, .optimizer = &adam}));

  // The struct of the first release ends before `json`.
  adam.struct_size = offsetof(redpoll_optimizer, json);
  EXPECT_EQ(plain, trained({.epochs = 20, .optimizer = &adam}));

  // A rule that is changed by name gets its own defaults, and not the zeros that `redpoll_sgd` leaves.
  adam = redpoll_adam(0.05);
  redpoll_optimizer renamed = redpoll_sgd(0.05);
  renamed.json = R"({"optimizer": "adam"})";
  EXPECT_EQ(trained({.epochs = 20, .optimizer = &adam}), trained({.epochs = 20, .optimizer = &renamed}));
}

TEST(Model, RefusesATrainingOptionThatIsUnknownOrHasNoEffect) {
  const Dataset data = xor_arrays();
  for (const auto& [json, part] : {std::pair{R"({"amsgard": true})", "did you mean 'amsgrad'"},
                                   {R"({"amsgrad": true})", "unless optimizer is adam or adamw"},
                                   {R"({"shuffle": 0})", "true or false"},
                                   {R"({"nesterov": true})", "needs a momentum"}}) {
    const redpoll_train_options options{.struct_size = sizeof options, .json = json};
    EXPECT_TRUE(fails(redpoll_model_train(xor_model(), data, &options, nullptr), REDPOLL_INVALID, part));
  }
}

TEST(Model, SaysWhatItTakes) {
  const Model model = xor_model();
  const redpoll_value* input =
      redpoll_value_item(redpoll_value_find(redpoll_model_description(model), "inputs"), 0);
  EXPECT_STREQ(redpoll_value_text(redpoll_value_find(input, "dtype"), ""), "float32");
  EXPECT_STREQ(redpoll_value_key(input, 2), "shape");
  Bytes json;
  must(redpoll_value_to_json(redpoll_value_find(input, "shape"), json.out()));
  EXPECT_STREQ(static_cast<const char*>(redpoll_bytes_data(json)), "[-1,2]");
  EXPECT_EQ(redpoll_value_integer(redpoll_value_find(redpoll_value_find(input, "no"), "such"), 9), 9);
}

TEST(Model, IsSavedAndLoaded) {
  const Model model = xor_model();
  Model again;
  const std::string path = testing::TempDir() + "capi_" + std::to_string(getpid()) + ".redpoll";
  must(redpoll_model_save(model, path.c_str()));
  must(redpoll_model_load(path.c_str(), again.out()));
  EXPECT_EQ(file_of(again), file_of(model));
  std::remove(path.c_str());
  EXPECT_TRUE(fails(redpoll_model_load(path.c_str(), again.out()), REDPOLL_NOT_FOUND, path));
  EXPECT_TRUE(fails(redpoll_model_save(model, "x.pte"), REDPOLL_UNSUPPORTED, "redpoll convert"));
  const std::string file = file_of(model);
  EXPECT_TRUE(
      fails(redpoll_model_from_bytes(file.data(), file.size() / 2, again.out()), REDPOLL_INVALID, ""));
  EXPECT_TRUE(fails(redpoll_model_from_bytes("hello", 5, again.out()), REDPOLL_INVALID, "not a .redpoll"));
  EXPECT_EQ(static_cast<redpoll_model*>(again), nullptr);
}

TEST(Trainer, StepsAlongItsGradientsAndGivesItsModel) {
  Model model = xor_model();
  const redpoll_optimizer sgd = redpoll_sgd(0.5);
  Trainer trainer;
  must(redpoll_trainer_create(model, &sgd, trainer.out()));
  EXPECT_TRUE(fails(redpoll_trainer_set_threads(trainer, -1), REDPOLL_INVALID, "at least 1"));
  must(redpoll_trainer_set_threads(trainer, 2));
  const char* pattern = "linear2.*";
  must(redpoll_model_set_trainable(model, &pattern, 1));  // which the trainer must not see

  Tensors before, gradients, after;
  float losses[3];
  must(redpoll_trainer_weights(trainer, before.out()));
  must(redpoll_trainer_gradients(trainer, &kExamples, &losses[0], gradients.out()));
  must(redpoll_trainer_evaluate(trainer, &kExamples, &losses[1]));
  must(redpoll_trainer_step(trainer, &kExamples, &losses[2]));
  EXPECT_FLOAT_EQ(losses[0], losses[1]);
  EXPECT_FLOAT_EQ(losses[0], losses[2]);
  EXPECT_EQ(redpoll_tensors_count(gradients), 4);
  must(redpoll_trainer_model(trainer, model.out()));
  must(redpoll_model_weights(model, after.out()));
  EXPECT_NE(floats_of(gradients, kBias)[0], 0);
  EXPECT_FLOAT_EQ(floats_of(after, kBias)[0],
                  floats_of(before, kBias)[0] - floats_of(gradients, kBias)[0] / 2);

  must(redpoll_trainer_set_weights(trainer, before));
  must(redpoll_trainer_evaluate(trainer, &kExamples, &losses[2]));
  EXPECT_EQ(losses[1], losses[2]);
  const redpoll_examples unlabelled{&kX, 1};
  EXPECT_NE(redpoll_trainer_step(trainer, &unlabelled, nullptr), REDPOLL_OK);
  must(redpoll_tensors_remove(before, kBias));
  EXPECT_TRUE(fails(redpoll_trainer_set_weights(trainer, before), REDPOLL_INVALID, kBias));
  EXPECT_TRUE(fails(redpoll_model_set_weights(model, before), REDPOLL_INVALID, kBias));
}

TEST(Train, LearnsWhatItsTransformGives) {
  const Component swap =
      component_of({.transform = [](void*, redpoll_batch* batch, redpoll_context*) -> redpoll_status {
        auto* labels = static_cast<int64_t*>(redpoll_batch_edit(batch, REDPOLL_LABEL, 0));
        for (int64_t i = 0; i < redpoll_batch_size(batch); ++i) labels[i] = 1 - labels[i];
        return REDPOLL_OK;
      }});
  const Model model = xor_model();
  const redpoll_optimizer adam = redpoll_adam(0.1);
  const redpoll_train_options options{sizeof options, 300, 4, 0, &adam, swap.list()};
  double loss = 0;
  must(redpoll_model_train(model, xor_arrays(), &options, &loss));
  EXPECT_GT(loss, 0);

  Trainer trainer;
  Tensors outputs;
  must(redpoll_trainer_create(model, nullptr, trainer.out()));
  must(redpoll_trainer_predict(trainer, &kX, 1, outputs.out()));
  const std::vector<float> scores = floats_of(outputs, "0");
  for (size_t i = 0; i < 4; ++i) EXPECT_EQ(scores[2 * i] > scores[2 * i + 1], kLabels[i] == 1);
}

TEST(Train, AnAbortStopsItWithinAStepAndKeepsTheModel) {
  struct Watch {
    Abort parent, child;
    int steps = 0;
  } watch;
  must(redpoll_abort_create(nullptr, watch.parent.out()));
  must(redpoll_abort_create(watch.parent, watch.child.out()));
  const Component handler =
      component_of({.user = &watch,
                    .handle_event = [](void* user, const redpoll_event*, redpoll_context*) -> redpoll_status {
                      auto& own = *static_cast<Watch*>(user);
                      if (++own.steps < 3) return REDPOLL_OK;
                      redpoll_abort_trigger(own.parent);
                      own.parent.reset();
                      return REDPOLL_OK;
                    }});
  const Model model = xor_model();
  const redpoll_train_options options{
      .struct_size = sizeof options, .epochs = 100, .handlers = handler.list(), .abort = watch.child};
  EXPECT_EQ(redpoll_model_train(model, xor_arrays(), &options, nullptr), REDPOLL_CANCELLED);
  EXPECT_EQ(watch.steps, 3);
  EXPECT_EQ(file_of(model), file_of(xor_model()));
}

TEST(SelfTest, PassesASoundBundleAndNamesAWrongCase) {
  redpoll::Bytes file =
      write_example_bundle(redpoll::builtin_model("xor", 0).value(), {.inference = true}).value();
  size_t cases = 0;
  const auto verify = [&](double atol) {
    return redpoll_verify_bundle(file.data(), file.size(), REDPOLL_DEFAULT_RTOL, atol, nullptr, &cases);
  };
  EXPECT_EQ(verify(REDPOLL_DEFAULT_ATOL), REDPOLL_OK);
  EXPECT_EQ(cases, 2);
  EXPECT_TRUE(fails(verify(NAN), REDPOLL_INVALID, "finite"));

  redpoll::Bundle bundle = redpoll::read_bundle(file).value();
  bundle.suites[0].cases[1].expected[0].as<float>()[0] += 1;
  file = write_bundle(bundle).value();
  EXPECT_TRUE(fails(verify(REDPOLL_DEFAULT_ATOL), REDPOLL_INVALID, "1 of 2 cases fail; case 1 of 'forward'"));
  EXPECT_EQ(verify(2), REDPOLL_OK);
}

}  // namespace
}  // namespace app

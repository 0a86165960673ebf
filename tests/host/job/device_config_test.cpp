#include "host/job/device_config.h"

#include "host/job/toml.h"
#include "support/expect.h"

namespace redpoll {
namespace {

Job job_with(std::string_view devices) {
  return must(job_from_tree(must(parse_toml(text("[devices]\n", devices))), {.source = "job.toml"}));
}

TEST(DeviceConfig, HasATrainerWithTheSettingsInUse) {
  EXPECT_EQ(to_json(device_config(job_with(""), {.epochs = 3,
                                                 .batching = {.batch_size = 4},
                                                 .optimizer = {.learning_rate = 0.5, .momentum = 0.9}})),
            R"({"components":[{"type":"Trainer.DLTrainer","name":"trainer",)"
            R"("args":{"epoch":3,"batch_size":4,"lr":0.5,"momentum":0.9}}],)"
            R"("executors":{"train":"@trainer"},"in_filters":[],"out_filters":[],"handlers":[]})");
}

TEST(DeviceConfig, TheJobsOwnJoinOrReplaceByName) {
  const Job job = job_with(
      R"(components = [{name = "trainer", type = "Mine", args = {after = ["@b"]}}, {name = "b", type = "B"}]
                              executors = {evaluate = "@b"}
                              handlers = ["@b"])");
  must(check_device_config(job));
  const Tree config = device_config(job, {});
  EXPECT_EQ(to_json(*config.find("components")), to_json(job.components.components));
  EXPECT_EQ(to_json(*config.find("executors")), R"({"evaluate":"@b","train":"@trainer"})");
  EXPECT_EQ(to_json(*config.find("handlers")), R"(["@b"])");
}

TEST(DeviceConfig, WhatNoDeviceCouldBuildIsRefused) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"(components = [{name = "a", type = "A"}, {name = "a", type = "B"}])",
       "component 2: the name 'a' is repeated"},
      {R"(components = [{name = "a"}])", "a name and a type"},
      {R"(components = ["a"])", "a name and a type"},
      {R"(components = [{name = "a", type = "A", arg = {}}])", "unknown key 'arg'"},
      {R"(components = [{name = "a", type = "A", args = 1}])", "args should be a table"},
      {R"(components = [{name = "a", type = "A", args = {x = {y = ["@c"]}}}])",
       "the args of 'a': '@c' names no component"},
      {R"(components = [{name = "a", type = "A", args = {x = "@b"}}, {name = "b", type = "B", args = {x = "@a"}}])",
       "cycle: 'a' -> 'b' -> 'a'"},
      {R"(executors = {train = "@traner"})", "the nearest is '@trainer'"},
      {R"(out_filters = ["clip"])", "should name a component"},
      {R"(in_filters = ["@clip"])", "devices.in_filters: '@clip' names no component"},
  };
  for (const auto& [devices, message] : cases)
    EXPECT_TRUE(fails_with(check_device_config(job_with(devices)), {"job.toml: line 2: devices.", message}));
}

}  // namespace
}  // namespace redpoll

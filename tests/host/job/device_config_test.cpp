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
       "two components are named 'a'"},
      {R"(components = [{name = "a"}])", "'a': it has no type"},
      {R"(components = ["a"])", "has no name"},
      {R"(components = [{name = "a", type = "A", arg = {}}])", "unknown key 'arg'"},
      {R"(components = [{name = "a", type = "A", args = 1}])", "args should be a table"},
      {R"(components = [{name = "a", type = "A", args = {x = {y = ["@c"]}}}])",
       "'a': '@c' names no component"},
      {R"(components = [{name = "a", type = "A", args = {x = "@b"}}, {name = "b", type = "B", args = {x = "@a"}}])",
       "'a': 'b': components refer to each other in a cycle, back to 'a'"},
      {R"(executors = {train = "@traner"})", "the nearest is 'trainer'"},
      {R"(out_filters = ["clip"])", "name a component"},
      {R"(in_filters = ["@clip"])", "devices.in_filters: '@clip' names no component"},
  };
  for (const auto& [devices, message] : cases)
    EXPECT_TRUE(fails_with(check_device_config(job_with(devices)), {"job.toml: line 2: devices.", message}));
}

TEST(DeviceConfig, HasTheDevicesOwnLimitOnAChainOfReferences) {
  const auto chain = [](int links) {
    std::string components;
    for (int link = 1; link <= links; ++link)
      components += text("{name = '", link, "', type = 'Mine', args = {",
                         link < links ? text("next = '@", link + 1, "'") : "", "}},");
    return check_device_config(job_with(text("components = [", components, "]")));
  };
  must(chain(32));
  EXPECT_TRUE(fails_with(chain(33), {"32 components in a chain"}));
}

}  // namespace
}  // namespace redpoll

// An app that uses every callback of the interface. Any one of them can be told to fail.
#pragma once

#include <functional>
#include <map>

#include "device/capi/app.h"
#include "device/capi/fake_server.h"

namespace app {

struct Phone {
  Phone();

  /// Makes `runner`, which has the app's filters, handler, types, host and streaming data source.
  redpoll_status start();
  redpoll_status run();
  /// Each callback begins with this.
  redpoll_status enter(const std::string& callback);

  std::function<redpoll_status(const std::string& callback)> hook;
  std::map<std::string, int> calls;
  int users = 0;  // that the library has yet to release

  FakeServer server;
  std::map<std::string, std::string> records;
  int64_t now = 1'000'000;
  bool is_charging = true;
  int64_t position = 0;
  std::string log, events;
  redpoll_runner_options options{};
  Runner runner;
};

}  // namespace app

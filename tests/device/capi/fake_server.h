// A server in memory, with one task on builtin:xor, as a transport of the C interface.
#pragma once

#include <string>
#include <vector>

#include "redpoll/redpoll.h"

namespace app {

struct FakeServer {
  FakeServer();

  redpoll_status answer(const redpoll_request* request, redpoll_response* response);
  redpoll_transport transport();

  std::string task = "train";
  std::string config = "{}";
  bool cuts_downloads = false;  // each reply then stops after 100 bytes

  std::string program, weights;
  std::string result;       // the body of the update or the score
  std::string declination;  // the same
  std::vector<std::string> enrolments;
};

}  // namespace app

#include "base/result.h"

#include <cstdio>
#include <cstdlib>

namespace redpoll {

void abort_on_bug(const char* what, const char* file, int line) {
  std::fprintf(stderr, "redpoll: internal error at %s:%d: expected %s\n", file, line, what);
  std::abort();
}

}  // namespace redpoll

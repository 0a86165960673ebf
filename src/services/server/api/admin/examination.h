// What a running job waits for, told from what its devices have lately done.
#pragma once

#include "services/server/api/admin/diagnosis.h"

namespace redpoll::admin {

/// For a job whose server, storage and unmasker are in order.
Diagnosis examine(ServedJob& job, Time now);

/// Such as "1 round" or "3 rounds".
inline std::string so_many(int64_t count, std::string_view noun) {
  return text(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace redpoll::admin

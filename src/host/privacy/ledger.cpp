#include "host/privacy/ledger.h"

#include <filesystem>

#include "base/files.h"

namespace redpoll {

std::optional<std::string> read_ledger(const std::string& name) {
  constexpr uint64_t kMaxEntry = 1 << 20;
  const std::string home = user_state_folder();
  if (home.empty()) return std::nullopt;
  const Result<Bytes> content = read_file(text(home, "/ledger/", name), kMaxEntry);
  if (!content.ok()) return std::nullopt;
  return std::string(as_text(*content));
}

Status write_ledger(const std::string& name, const std::string& content) {
  const std::string home = user_state_folder();
  if (home.empty())
    return Error{ErrorKind::kIo, "the ledger has no folder, as neither XDG_STATE_HOME nor HOME is set"};
  // If this fails, so does the write, which names the cause.
  std::error_code ignored;
  std::filesystem::create_directories(home + "/ledger", ignored);
  return write_file(text(home, "/ledger/", name), bytes_of(content), Readers::kOwner);
}

}  // namespace redpoll

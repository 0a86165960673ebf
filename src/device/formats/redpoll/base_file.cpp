#include "device/formats/redpoll/base_file.h"

#include <array>

namespace redpoll {

bool is_sha256(std::string_view digits) {
  constexpr size_t kDigits = 64;
  return digits.size() == kDigits && digits.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Status validate(const BaseId& id) {
  if (!is_sha256(id.sha256)) return invalid(quote(id.sha256), " is not the SHA-256 of a base");
  if (id.bytes < 1 || id.bytes > kMaxBaseBytes)
    return invalid("a base cannot have ", id.bytes, " bytes; the limit is ", kMaxBaseBytes);
  return {};
}

Pieces base_pieces(const Model& model) {
  static constexpr std::array<std::byte, kTensorAlignment> kZeros{};
  Pieces pieces;
  uint64_t end = 0;
  for (const StateTensor& state : model.state) {
    if (!state.in_base()) continue;
    if (const uint64_t gap = aligned_offset(end) - end; gap > 0)
      pieces.push_back({ByteView(kZeros).first(gap)});
    pieces.push_back(piece_of(state.value));
    end = aligned_offset(end) + state.value.bytes().size();
  }
  return pieces;
}

std::string base_path(const std::string& folder, const std::string& sha256) {
  return text(folder, "/", sha256, ".base");
}

std::string user_base_folder() {
  const std::string state = user_state_folder();
  return state.empty() ? "" : state + "/bases";
}

FindBase find_base_near(const std::string& model_path) {
  const size_t slash = model_path.rfind('/');
  const std::string beside = slash == std::string::npos ? "." : model_path.substr(0, slash);
  return [beside](const BaseId& id) -> Result<Pieces> {
    const std::string stored = user_base_folder();
    Result<SharedBytes> file = map_file(base_path(beside, id.sha256), kMaxBaseBytes);
    const auto is_missing = [&] { return !file.ok() && file.error().kind == ErrorKind::kNotFound; };
    if (is_missing() && !stored.empty()) file = map_file(base_path(stored, id.sha256), kMaxBaseBytes);
    if (!is_missing()) return Pieces{RP_TRY(std::move(file))};
    return Error{ErrorKind::kNotFound,
                 text("its frozen weights are in a file of their own, ", id.sha256,
                      ".base, which is not beside it", stored.empty() ? "" : " or in " + stored,
                      ". Copy that from the machine that wrote the model, or make it from the model that the "
                      "job began with: `redpoll convert MODEL.redpoll ",
                      base_path(beside, id.sha256), "`")};
  };
}

}  // namespace redpoll

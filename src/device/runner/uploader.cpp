#include "device/runner/uploader.h"

#include <algorithm>

#include "device/formats/crc32.h"
#include "device/protocol/part_cipher.h"

namespace redpoll::sdk {
namespace {

constexpr std::string_view kUpdateSegment = "update";
constexpr size_t kKeyDigits = 2 * kKeyBytes;  // of a secret; the rest is the id
constexpr size_t kUploadIdBytes = 8;
// A cut wastes at most a part, so this many between cuts keep the waste under an eighth.
constexpr int64_t kPartsBetweenCuts = 8;
// A browser hides a cut by sending again, so parts grow past the usual size only in a very long upload.
constexpr int64_t kPartsToGrowLarge = 64;
// With the back-off, so many take about eight minutes.
constexpr int64_t kMaxSetbacks = 16;
constexpr int64_t kSetbacksForLostParts = 4;

}  // namespace

bool Uploader::can_split(const Outgoing& whole) {
  return whole.path.starts_with("/v1/") && whole.path.ends_with(kUpdateSegment) &&
         std::ssize(whole.body) > kSmallestPart;
}

std::string Uploader::new_secret(const Host& host) {
  std::array<std::byte, kKeyBytes + kUploadIdBytes> drawn{};
  return host.entropy(drawn).ok() ? to_hex(drawn) : "";
}

void Uploader::begin(const Outgoing& whole, std::string secret) {
  secret_ = std::move(secret);
  if (secret_.size() <= kKeyDigits || !key_from_hex(secret_.substr(0, kKeyDigits)).ok()) secret_.clear();
  size_ = std::ssize(whole.body);
  stage_ = secret_.empty() || size_ <= limit_ ? Stage::kWhole : Stage::kAsk;
  received_ = since_cut_ = setbacks_ = 0;
  part_size_ = std::min(part_size_, kUsualPart);
  whole_failure_ = Failure::kNone;
}

const Outgoing& Uploader::request(const Outgoing& whole) {
  in_flight_ = stage_ == Stage::kParts ? std::min(part_size_, size_ - received_) : 0;
  if (stage_ == Stage::kWhole) {
    in_flight_ = size_;
    return whole;
  }
  const std::string_view key = std::string_view(secret_).substr(0, kKeyDigits);
  const std::string path = text(whole.path.substr(0, whole.path.size() - kUpdateSegment.size()), "parts/",
                                secret_.substr(kKeyDigits), "?bytes=", size_);
  if (stage_ == Stage::kAsk) return request_ = json_request("GET", path, "");
  if (in_flight_ == 0) {
    return request_ = json_request("POST", path,
                                   text(R"({"key":")", key, R"(","crc32":)", crc32_of(whole.body), "}"));
  }
  const int64_t before = received_ % static_cast<int64_t>(protocol::kCipherBlock);
  const auto first = whole.body.begin() + static_cast<ptrdiff_t>(received_);
  Bytes part(first - static_cast<ptrdiff_t>(before), first + static_cast<ptrdiff_t>(in_flight_));
  protocol::apply_part_cipher(part, static_cast<uint64_t>(received_ - before), key_from_hex(key).value());
  part.erase(part.begin(), part.begin() + static_cast<ptrdiff_t>(before));
  return request_ = {"PUT", text(path, "&offset=", received_), whole.content_type, std::move(part)};
}

Uploader::Next Uploader::take(const Response& response, const Verdict& verdict, bool is_overdue) {
  if (response.status == 413) return take_failure(Failure::kTooLarge, is_overdue);
  const bool is_cut = response.status == 408 || (response.status == 0 && !response.is_unsent);
  if (is_cut && verdict.kind == Verdict::kUnavailable && in_flight_ > kSmallestPart)
    return take_failure(Failure::kCut, is_overdue);
  if (stage_ == Stage::kWhole) return Next::kAsUsual;
  if (response.status == 202) {
    const Result<Tree> reply = parse_json(as_text(response.body));
    const int64_t* received = reply.ok() ? reply->find_as<int64_t>("received") : nullptr;
    if (received != nullptr && *received >= 0 && *received <= size_) return take_progress(*received);
  }
  if (verdict.reason == "no_such_route" || (stage_ == Stage::kAsk && verdict.kind == Verdict::kMalformed))
    return go_on_whole(is_overdue);
  // Asking costs little, so a server that is away or busy is sent no bytes in vain.
  stage_ = Stage::kAsk;
  if (whole_failure_ == Failure::kCut) whole_failure_ = Failure::kNone;  // the size was not the cause
  return Next::kAsUsual;
}

// It goes on at once only after it has made parts smaller or they have advanced, so it cannot spin.
Uploader::Next Uploader::take_failure(Failure failure, bool is_overdue) {
  if (in_flight_ <= kSmallestPart) {
    limit_ = kMaxRequestBody;  // the next task may find the proxy mended
    return Next::kTooLarge;
  }
  if (stage_ == Stage::kWhole) whole_failure_ = failure;
  if (secret_.empty()) {
    const Next next = go_on_whole(is_overdue);
    return next == Next::kStalled ? Next::kAsUsual : next;
  }
  shrink_after(failure);
  stage_ = Stage::kAsk;
  return Next::kGoOn;
}

void Uploader::shrink_after(Failure failure) {
  const int64_t half = std::max(kSmallestPart, std::min(in_flight_, kMaxRequestBody) / 2);
  if (failure == Failure::kTooLarge) limit_ = std::min(limit_, half);
  part_size_ =
      std::min({part_size_, limit_, std::max(half, std::exchange(since_cut_, 0) / kPartsBetweenCuts)});
}

Uploader::Next Uploader::take_progress(int64_t received) {
  const int64_t gained = received - std::exchange(received_, received);
  const bool has_asked = std::exchange(stage_, Stage::kParts) == Stage::kAsk;
  whole_failure_ = Failure::kNone;
  if (gained < 0 && (setbacks_ += kSetbacksForLostParts) >= kMaxSetbacks) return Next::kCutOff;
  if (gained <= 0) return has_asked ? Next::kGoOn : Next::kStalled;
  since_cut_ += std::min(gained, in_flight_);
  const int64_t regained = std::min(kUsualPart, since_cut_ / kPartsBetweenCuts);
  part_size_ = std::min(limit_, std::max({part_size_, regained, since_cut_ / kPartsToGrowLarge}));
  return Next::kAdvanced;
}

// For a protocol or a server without parts.
Uploader::Next Uploader::go_on_whole(bool is_overdue) {
  stage_ = Stage::kWhole;
  const Failure failure = std::exchange(whole_failure_, Failure::kNone);
  if (failure == Failure::kNone) return Next::kGoOn;
  if (failure == Failure::kTooLarge) return Next::kTooLarge;
  return is_overdue || ++setbacks_ >= kMaxSetbacks ? Next::kCutOff : Next::kStalled;
}

}  // namespace redpoll::sdk

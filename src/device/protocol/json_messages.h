// Our messages as JSON. Readers ignore keys that they do not know, so that either side can be the newer.
#pragma once

#include <string>
#include <string_view>

#include "device/protocol/messages.h"
#include "device/update/guarantee.h"
#include "device/update/score.h"
#include "device/update/terms.h"

namespace redpoll::protocol {

/// The limit on the JSON that a device sends. Replies may be far longer.
constexpr size_t kMaxRequestBytes = 1 << 13;
/// The limit on a reply that offers a model, which may hold a table's columns.
constexpr size_t kMaxOfferBytes = 2 << 20;

std::string encode(const Enrolment& message);
std::string encode(const Membership& message);
std::string encode(const TaskRequest& message);
std::string encode(const TaskReply& message);
std::string encode(const Published& message);
std::string encode(const TaskDecline& message);
std::string encode(const Score& message);
std::string encode(const UploadTerms& message);
std::string encode(const MaskingTerms& message);
std::string encode(const Guarantee& message);
std::string encode(const Receipt& message);
std::string encode(const Refusal& message);

/// For each of the types above. An error names the key.
template <class Message>
Result<Message> decode(std::string_view json);

}  // namespace redpoll::protocol

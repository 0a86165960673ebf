// The signatures by which a job's owner vouches for what a server offers. docs/protocol.md has the format.
//
// A signature is a line: an Ed25519 public key, the signature, and the statement that is signed, which is
// JSON. Everything in an offer is in the statement's `terms`, but for the exceptions in signatures.cpp.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/tree.h"
#include "device/update/masking.h"

namespace redpoll::protocol {

constexpr size_t kMaxSignatures = 8;            // of one offer
constexpr size_t kMaxSignatureBytes = 1 << 15;  // of all of them

// Reasons to decline a task, from the least telling to the most.
constexpr const char* kUnsigned = "unsigned";
constexpr const char* kForeignSignature = "foreign_signature";
constexpr const char* kAltered = "altered";
constexpr const char* kExpiredSignature = "expired_signature";

/// What is signed. A signature of the one never passes for the other.
enum class Subject : uint8_t { kJob, kModel };

/// Public keys in hexadecimal, with commas or white space between.
Result<std::vector<Key>> read_owner_keys(std::string_view keys);

/// The bytes that Ed25519 is given.
std::string message_to_sign(Subject subject, std::string_view statement);

/// Takes the first line off the text.
std::string_view take_line(std::string_view& lines);
/// The key that a signature names.
Result<Key> key_of_signature(std::string_view line);
/// Its statement, which is parsed only if that key has signed it.
Result<Tree> open_signature(Subject subject, std::string_view line);

/// The part of a `TaskOffer` or a `ModelOffer`, as JSON has it, that a statement's `terms` must equal.
Tree terms_of_offer(Subject subject, Tree offer);

/// Such as "config.upload.clip_norm"; nothing if the two are equal.
std::optional<std::string> first_difference(const Tree& one, const Tree& other);

/// What a device makes of an offer.
struct Clearance {
  const char* reason = nullptr;  // to refuse it; null if the owner has signed it
  std::string message;
  std::string program;  // the SHA-256 that its program must have
  std::string weights;  // and a model's weights
};

/// The offer passes if one of the keys has signed it for this job, until later than `now_seconds`.
Clearance check_offer(Subject subject, const Tree& offer, std::string_view job, std::span<const Key> keys,
                      int64_t now_seconds);

}  // namespace redpoll::protocol

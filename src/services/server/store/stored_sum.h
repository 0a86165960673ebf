// A sum as it lies in the database: its three lists of numbers as three blobs, and any further digits and
// rows of tables as a fourth. They are encrypted together with AES-128-GCM under a key that is used once.
//
// Two running sums in a row differ by one device's update, and a database leaves pieces of old rows where no
// statement reaches them. Once its key is gone, such a piece says nothing. The cipher's tag is the checksum.
#pragma once

#include <string>

#include "device/update/accumulator.h"
#include "services/server/store/blobs.h"

namespace redpoll {

constexpr size_t kBlobsOfSum = 3;

/// Into the blobs from `first` on. Gives the key and the tag, in hexadecimal.
std::string write_sum(const Transaction& transaction, BlobKey first, const UpdateSum& sum);

/// Adds its numbers to `sum`, which must be of its layout, and empty if that has tables; with null it only
/// checks. False if it is damaged. A sum that release 0.1.0 stored has an empty key, and is plain.
bool read_sum(Database& database, BlobKey first, const std::string& key_and_tag, UpdateSum* sum);

}  // namespace redpoll

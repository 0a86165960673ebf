// A large file as a list of pieces that lie where they are, so that it can be hashed, sent or written without
// ever being whole in memory.
#pragma once

#include <functional>
#include <vector>

#include "base/files.h"
#include "base/tensor.h"

namespace redpoll {

/// A piece without an owner is valid only while what it was taken from lives.
using Pieces = std::vector<SharedBytes>;

using ByteSink = std::function<void(ByteView)>;
/// Gives a file's bytes to the sink, in order.
using ByteSource = std::function<Status(const ByteSink&)>;

SharedBytes piece_of(Bytes bytes);
/// It has no owner.
SharedBytes piece_of(const Tensor& tensor);
/// Gives `owner` to the pieces that have none.
Pieces owned_by(const std::shared_ptr<const void>& owner, Pieces pieces);

uint64_t total_size(const Pieces& pieces);
Bytes joined(const Pieces& pieces);

/// Every mapping starts at a multiple of this, and goes on for as much after its file. It is the most that
/// the system maps in around a page that is read, on processors with pages of 4 kB.
constexpr size_t kMappingAlignment = 2 << 20;
/// As `map_file`, for a plain file that is open. If it fails there is no owner, and `errno` says why.
SharedBytes map_descriptor(int descriptor, size_t size);

/// Takes the first `count` bytes off a piece that is being read. If it is mapped, their pages leave the
/// process's resident memory, and come back from the file when they are next used.
void consume(SharedBytes& piece, size_t count);
/// Consumes all the bytes, a megabyte at most at a time.
void read_pieces(const Pieces& pieces, const ByteSink& sink);

/// The same as a source. The pieces must outlive it.
ByteSource source_of_pieces(const Pieces& pieces);

/// As `write_file`. If the source fails, no file appears.
Status write_file_from(const std::string& path, const ByteSource& source, Readers readers = Readers::kUsual);
Status write_pieces(const std::string& path, const Pieces& pieces, Readers readers = Readers::kUsual);

}  // namespace redpoll

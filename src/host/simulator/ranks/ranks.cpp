#include "host/simulator/ranks/ranks.h"

#include <algorithm>

namespace redpoll {
namespace {

constexpr size_t kMaxBytesAtOnce = 1 << 28;  // of all ranks together

}  // namespace

Result<Ranks> Ranks::join() {
  Ranks ranks;
  ranks.mpi_ = RP_TRY(Mpi::start());
  return ranks;
}

std::vector<Bytes> Ranks::gather(ByteView mine) {
  const size_t size = mine.size();
  Parcel sizes(mpi_->gather(std::as_bytes(std::span(&size, 1)), std::vector<int>(count(), sizeof size)));
  std::vector<size_t> left(count());
  for (size_t& bytes : left) sizes.take(bytes);

  std::vector<Bytes> all(count());
  while (std::ranges::max(left) > 0) {
    std::vector<int> pieces(count());
    for (size_t i = 0; i < count(); ++i)
      pieces[i] = static_cast<int>(std::min(left[i], kMaxBytesAtOnce / count()));
    const Bytes joined =
        mpi_->gather(mine.last(left[rank()]).first(static_cast<size_t>(pieces[rank()])), pieces);
    auto next = joined.begin();
    for (size_t i = 0; i < count(); ++i) {
      all[i].insert(all[i].end(), next, next + pieces[i]);
      next += pieces[i];
      left[i] -= static_cast<size_t>(pieces[i]);
    }
  }
  return all;
}

Result<std::vector<Parcel>> Ranks::exchange(const Result<Parcel>& mine) {
  if (failure_) return *failure_;
  if (!mpi_) return std::vector{RP_TRY(mine)};
  Parcel sent;
  sent.put(mine.ok());
  if (mine.ok()) {
    sent.put(mine->bytes());
  } else {
    sent.put(mine.error().kind);
    sent.put(mine.error().message);
  }
  std::vector<Parcel> all;
  for (Bytes& bytes : gather(sent.bytes())) {
    Parcel received(std::move(bytes));
    if (received.take<bool>()) {
      all.emplace_back(received.take<Bytes>());
      continue;
    }
    const Error error{received.take<ErrorKind>(), received.take<std::string>()};
    failure_ = all.empty() ? error : error.within("rank ", all.size());
    return *failure_;
  }
  return all;
}

Status Ranks::agree(const Status& mine) {
  RP_TRY(exchange(mine.ok() ? Result<Parcel>(Parcel()) : mine.error()));
  return {};
}

Status Ranks::add(UpdateSum& sum) {
  if (!mpi_) return {};
  Parcel mine;
  mine.put(sum.weight);
  mine.put(sum.updates);
  mine.put(sum.counters);
  mine.put(pack_further_digits(sum));
  std::vector<Parcel> all = RP_TRY(exchange(std::move(mine)));
  mpi_->add(sum.differences);
  mpi_->add(sum.values);
  sum.weight = sum.updates = 0;
  sum.further_digits.clear();
  for (Parcel& part : all) {
    sum.weight += part.take<int64_t>();
    sum.updates += part.take<int64_t>();
    std::ranges::transform(sum.counters, part.take<std::vector<int64_t>>(), sum.counters.begin(),
                           std::ranges::max);
    RP_CHECK(add_further_digits(sum, part.take<std::vector<int64_t>>()));
  }
  return {};
}

}  // namespace redpoll

#include "device/update/blt.h"

#include <algorithm>
#include <array>
#include <bit>

namespace redpoll {
namespace {

using PerBuffer = std::array<double, kMaxBltBuffers>;

double as_real(int64_t fixed) { return static_cast<double>(fixed) / kBltOne; }

// A stretch of rounds without a participation. A state has, for each buffer, the sum of decay^age over the
// participations so far; the next row of Cx is then Σ scale · state.
class Pause {
 public:
  Pause(const Blt& blt, int64_t rounds) : buffers_(blt.decays.size()) {
    for (size_t i = 0; i < buffers_; ++i) {
      fading_[i] = geometric_series(as_real(blt.decays[i]), rounds).next_term;
      for (size_t j = 0; j <= i; ++j) {
        const double sum = geometric_series(as_real(blt.decays[i]) * as_real(blt.decays[j]), rounds).sum;
        squares_[i][j] = squares_[j][i] = as_real(blt.scales[i]) * as_real(blt.scales[j]) * sum;
      }
    }
  }

  /// Moves the state on, and gives the sum of the rows' squares.
  double pass(PerBuffer& state) const {
    double total = 0;
    for (size_t i = 0; i < buffers_; ++i) {
      for (size_t j = 0; j < buffers_; ++j) total += squares_[i][j] * state[i] * state[j];
    }
    for (size_t i = 0; i < buffers_; ++i) state[i] *= fading_[i];
    return total;
  }

 private:
  size_t buffers_;
  PerBuffer fading_{};
  std::array<PerBuffer, kMaxBltBuffers> squares_{};
};

// The worst case within a block, where a device takes part as early and as often as it may.
class EagerDevice {
 public:
  EagerDevice(const Blt& blt, int64_t separation)
      : blt_(blt), separation_(separation), pause_(blt, separation - 1) {}

  void take_part() {
    if (participations_++ > 0) squares_ += pause_.pass(state_);
    double row = 1;
    for (size_t i = 0; i < blt_.decays.size(); ++i) {
      row += as_real(blt_.scales[i]) * state_[i];
      state_[i] = as_real(blt_.decays[i]) * state_[i] + 1;
    }
    squares_ += row * row;
  }

  /// Of so many rounds after its latest participation.
  double squares_of_next(int64_t rounds) const {
    PerBuffer state = state_;
    return Pause(blt_, rounds).pass(state);
  }

  double squares_of_first(int64_t rounds) const {
    return squares_ + squares_of_next(rounds - (participations_ - 1) * separation_ - 1);
  }

 private:
  const Blt& blt_;
  int64_t separation_;
  Pause pause_;
  PerBuffer state_{};
  int64_t participations_ = 0;
  double squares_ = 0;
};

EagerDevice eager_for(const Blt& blt, int64_t rounds, Participation limits) {
  EagerDevice device(blt, limits.separation);
  for (int64_t left = max_participations_in(rounds, limits); left > 0; --left) device.take_part();
  return device;
}

double within_a_block(const Blt& blt, int64_t rounds, Participation limits) {
  return rounds > 0 ? eager_for(blt, rounds, limits).squares_of_first(rounds) : 0;
}

// However many of its participations a device puts into one block, each adds at most this on average.
double most_for_each_participation(const Blt& blt, Participation limits) {
  EagerDevice device(blt, limits.separation);
  double most = 0;
  for (int64_t count = 1; count <= max_participations_in(blt.block, limits); ++count) {
    device.take_part();
    most = std::max(most, device.squares_of_first(blt.block) / static_cast<double>(count));
  }
  return most;
}

}  // namespace

int64_t max_participations_in(int64_t rounds, Participation limits) {
  return std::min(limits.max_rounds, (rounds + limits.separation - 1) / limits.separation);
}

GeometricSeries geometric_series(double ratio, int64_t terms) {
  GeometricSeries series;
  // By doubling, since the closed forms lose their digits where the ratio is near 1.
  for (auto bit = static_cast<int>(std::bit_width(static_cast<uint64_t>(terms))); bit-- > 0;) {
    series.sum_of_sums +=
        series.next_term * series.sum_of_sums + static_cast<double>(terms >> (bit + 1)) * series.sum;
    series.sum += series.next_term * series.sum;
    series.next_term *= series.next_term;
    if (((terms >> bit) & 1) == 0) continue;
    series.sum += series.next_term;
    series.sum_of_sums += series.sum;
    series.next_term *= ratio;
  }
  return series;
}

Status check_blt(const Blt& blt) {
  bool is_sound = blt.decays.size() == blt.scales.size() && blt.decays.size() <= kMaxBltBuffers &&
                  blt.block >= (blt.decays.empty() ? 0 : 1) && blt.block <= kMaxPrivateRounds;
  double mass = 0;
  for (size_t i = 0; is_sound && i < blt.decays.size(); ++i) {
    is_sound = blt.decays[i] > 0 && blt.decays[i] <= kBltOne && blt.scales[i] >= 0;
    mass += as_real(blt.scales[i]) / as_real(blt.decays[i]);
  }
  return is_sound && mass <= 1 ? Status() : invalid("the noise's decays, scales or block are out of range");
}

double squared_sensitivity(const Blt& blt, int64_t rounds, Participation limits) {
  if (rounds <= blt.block) return within_a_block(blt, rounds, limits);
  const int64_t whole_blocks = rounds / blt.block;
  return std::min(
      static_cast<double>(whole_blocks) * within_a_block(blt, blt.block, limits) +
          within_a_block(blt, rounds % blt.block, limits),
      static_cast<double>(max_participations_in(rounds, limits)) * most_for_each_participation(blt, limits));
}

double squared_carry_over(const Blt& blt, int64_t rounds, Participation limits) {
  return eager_for(blt, blt.block, limits).squares_of_next(std::min(rounds, blt.block - 1));
}

}  // namespace redpoll

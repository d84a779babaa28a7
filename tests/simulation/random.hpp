#pragma once

#include <cstdint>
#include <iterator>

namespace baton::simulation {

/// SplitMix64's finalizer, over two values.
constexpr std::uint64_t mix(std::uint64_t first, std::uint64_t second) {
  std::uint64_t bits = first * 0x9e3779b97f4a7c15 + second + 1;
  bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27U) * 0x94d049bb133111eb;
  return bits ^ bits >> 31U;
}

/// The standard's distributions differ between libraries, and a seed must mean the same everywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : seed_(seed) {}

  /// Both ends included.
  int between(int low, int high) { return low + static_cast<int>(mix(seed_, ++draws_) % (high - low + 1)); }
  bool one_in(int odds) { return between(1, odds) == 1; }

  auto pick(const auto& choices) {
    return *std::next(std::begin(choices), between(0, static_cast<int>(std::size(choices)) - 1));
  }

 private:
  std::uint64_t seed_;
  std::uint64_t draws_ = 0;
};

}  // namespace baton::simulation

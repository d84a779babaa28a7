#include "worker/stream/delta.hpp"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <string>

namespace baton::worker::stream {
namespace {

constexpr unsigned kWordBits = 64;
constexpr unsigned kElementBits = 16;
constexpr unsigned kElementsPerWord = kWordBits / kElementBits;
constexpr std::uint64_t kElementMask = 0xFFFF;
constexpr std::uint64_t kLargestStep = 0x8000;
constexpr unsigned kCountBits = 32;
constexpr unsigned kOrderBits = 5;
/// No number in a delta is wider, so no shift reaches a word's width.
constexpr unsigned kLongestNumber = 32;

constexpr std::uint64_t low_bits(std::uint64_t value, unsigned bits) {
  return value & ((std::uint64_t{1} << bits) - 1);
}

[[noreturn]] void refuse(const std::string& flaw) { throw std::invalid_argument("the delta " + flaw); }

class BitWriter {
 public:
  void put(std::uint64_t value, unsigned bits) {
    last_ |= value << used_;
    used_ += bits;
    if (used_ >= kWordBits) {
      words_.push_back(last_);
      used_ -= kWordBits;
      last_ = value >> (bits - used_);
    }
  }

  /// Exponential-Golomb: short below 2^order, and two bits longer for each doubling.
  void put_number(std::uint64_t value, unsigned order) {
    const std::uint64_t raised = value + (std::uint64_t{1} << order);
    const unsigned tail = std::bit_width(raised) - 1;
    put(std::uint64_t{1} << (tail - order), tail - order + 1);
    put(low_bits(raised, tail), tail);
  }

  std::size_t words() const { return words_.size() + (used_ > 0 ? 1 : 0); }

  Words finish() && {
    words_.resize(words(), last_);
    words_.shrink_to_fit();
    return std::move(words_);
  }

 private:
  Words words_;
  std::uint64_t last_ = 0;
  unsigned used_ = 0;
};

class BitReader {
 public:
  explicit BitReader(std::span<const std::uint64_t> words) : words_(words) {}

  std::uint64_t take(unsigned bits) {
    if (bits > bits_left()) {
      refuse("is cut short");
    }
    const std::uint64_t value = low_bits(peek(), bits);
    position_ += bits;
    return value;
  }

  std::uint64_t take_number(unsigned order) {
    const unsigned zeros = std::countr_zero(peek());
    const unsigned tail = zeros + order;
    if (tail > kLongestNumber) {
      refuse("is cut short, or has a number that is too large");
    }
    take(zeros + 1);
    return (std::uint64_t{1} << tail) + take(tail) - (std::uint64_t{1} << order);
  }

  bool has_only_padding_left() const { return bits_left() < kWordBits && peek() == 0; }

 private:
  std::uint64_t bits_left() const { return words_.size() * kWordBits - position_; }

  /// The next 64 bits, which are zeros past the end.
  std::uint64_t peek() const {
    const auto word = [this](std::size_t index) { return index < words_.size() ? words_[index] : 0; };
    const std::size_t index = position_ / kWordBits;
    const unsigned shift = position_ % kWordBits;
    return word(index) >> shift | (word(index + 1) << 1U) << (kWordBits - 1 - shift);
  }

  std::span<const std::uint64_t> words_;
  std::uint64_t position_ = 0;
};

/// The lowest bit of each element in which the two differ.
constexpr std::uint64_t changes_between(std::uint64_t from, std::uint64_t to) {
  constexpr std::uint64_t kAllButTop = 0x7FFF'7FFF'7FFF'7FFF;
  const std::uint64_t different = from ^ to;
  return ((((different & kAllButTop) + kAllButTop) | different) & ~kAllButTop) >> (kElementBits - 1);
}

std::uint64_t count_changes(std::span<const std::uint64_t> from, std::span<const std::uint64_t> to) {
  constexpr std::uint64_t kSumIntoTopElement = 0x0001'0001'0001'0001;
  std::uint64_t count = 0;
  for (std::size_t word = 0; word < to.size(); ++word) {
    count += changes_between(from[word], to[word]) * kSumIntoTopElement >> (kWordBits - kElementBits);
  }
  return count;
}

}  // namespace

std::optional<Words> make_delta(std::span<const std::uint64_t> from, std::span<const std::uint64_t> to) {
  const std::uint64_t count = count_changes(from, to);
  if (count == 0) {
    return Words{};
  }
  const std::uint64_t mean_gap = to.size() * kElementsPerWord / count - 1;
  const unsigned order = std::bit_width(mean_gap / 2);
  BitWriter bits;
  bits.put(count, kCountBits);
  bits.put(order, kOrderBits);
  std::uint64_t next = 0;
  for (std::size_t word = 0; word < to.size(); ++word) {
    for (auto changes = changes_between(from[word], to[word]); changes != 0; changes &= changes - 1) {
      const unsigned shift = std::countr_zero(changes);
      const std::uint64_t element = word * kElementsPerWord + shift / kElementBits;
      // Neighbouring floats of one sign are neighbouring integers.
      const std::uint64_t up = ((to[word] >> shift) - (from[word] >> shift)) & kElementMask;
      const bool falls = up > kLargestStep;
      bits.put_number(element - next, order);
      bits.put(falls ? 1 : 0, 1);
      bits.put_number((falls ? kElementMask + 1 - up : up) - 1, 0);
      next = element + 1;
      if (bits.words() > to.size() / 2) {
        return std::nullopt;
      }
    }
  }
  return std::move(bits).finish();
}

void apply_delta(std::span<const std::uint64_t> delta, std::span<std::uint64_t> words) {
  if (delta.empty()) {
    return;
  }
  BitReader bits(delta);
  const std::uint64_t count = bits.take(kCountBits);
  const auto order = static_cast<unsigned>(bits.take(kOrderBits));
  for (std::uint64_t done = 0, element = 0; done < count; ++done, ++element) {
    element += bits.take_number(order);
    const bool falls = bits.take(1) == 1;
    const std::uint64_t step = bits.take_number(0) + 1;
    if (element / kElementsPerWord >= words.size() || step > kLargestStep) {
      refuse("changes an element past the end, or by more than 16 bits hold");
    }
    std::uint64_t& word = words[element / kElementsPerWord];
    const unsigned shift = element % kElementsPerWord * kElementBits;
    const std::uint64_t old = word >> shift;
    word ^= ((old ^ (falls ? old - step : old + step)) & kElementMask) << shift;
  }
  if (!bits.has_only_padding_left()) {
    refuse("goes on after its last change");
  }
}

}  // namespace baton::worker::stream

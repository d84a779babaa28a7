#include "worker/stream/delta.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

namespace baton::worker::stream {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::size_t kWords = 1U << 14U;

Words random_words(std::mt19937_64& random, std::size_t count = kWords) {
  Words words(count);
  std::ranges::generate(words, std::ref(random));
  return words;
}

void add(Words& words, std::size_t element, std::uint64_t step) {
  const unsigned shift = element % 4 * 16;
  std::uint64_t& word = words[element / 4];
  word = (word & ~(std::uint64_t{0xFFFF} << shift)) | (((word >> shift) + step) & 0xFFFFU) << shift;
}

/// Moves a share of the elements one unit up or down.
Words nudged(Words words, double share, std::mt19937_64& random) {
  std::bernoulli_distribution chosen(share);
  for (std::size_t element = 0; element < 4 * words.size(); ++element) {
    if (chosen(random)) {
      add(words, element, random() % 2 == 0 ? 1 : -1);
    }
  }
  return words;
}

Words applied(const Words& delta, Words words) {
  apply_delta(delta, words);
  return words;
}

TEST(Delta, IsEmptyForEqualMemory) {
  std::mt19937_64 random;
  const Words words = random_words(random);
  EXPECT_EQ(make_delta(words, words), Words{});
  EXPECT_EQ(make_delta({}, {}), Words{});
  EXPECT_EQ(applied({}, words), words);
}

TEST(Delta, HasTheDocumentedBits) {
  const Words from(8);
  Words to = from;
  add(to, 2, 1);
  add(to, 21, -3);
  // The mean gap is 15, so the order is 3. From the last bit: 3 falls, after 18; 1 rises, after 2.
  constexpr std::uint64_t kChanges = 0b1'10'1'1010'10'1'0'010'1;
  EXPECT_EQ(make_delta(from, to), Words{kChanges << 37U | std::uint64_t{3} << 32U | 2U});
}

TEST(Delta, KeepsEveryStepAndTouchesNoNeighbour) {
  std::mt19937_64 random;
  for (std::uint64_t step = 1; step <= 0xFFFF; ++step) {
    const Words from = random_words(random, 8);
    Words to = from;
    add(to, step % 32, step);
    ASSERT_EQ(applied(make_delta(from, to).value(), from), to) << step;
  }
}

TEST(Delta, IsWithinAFifthOfTheEntropyOfRandomUnitSteps) {
  std::mt19937_64 random;
  for (const double share : {0.002, 0.01, 0.03, 0.1}) {
    const Words from = random_words(random);
    const Words to = nudged(from, share, random);
    const Words delta = make_delta(from, to).value();
    EXPECT_EQ(applied(delta, from), to);
    const double bits_each = share - share * std::log2(share) - (1 - share) * std::log2(1 - share);
    // Beside the bit that says "one unit".
    EXPECT_LT(static_cast<double>(delta.size()) / kWords, 1.2 * (bits_each + share) / 16) << share;
  }
}

TEST(Delta, PaysForUnitStepsEverywhereAndNotForUnrelatedMemory) {
  std::mt19937_64 random;
  const Words from = random_words(random);
  const Words to = nudged(from, 1, random);
  EXPECT_EQ(applied(make_delta(from, to).value(), from), to);
  EXPECT_EQ(make_delta(from, random_words(random)), std::nullopt);
}

TEST(Delta, IsRefusedIfCutShortOrTooLongOrMadeForMoreMemory) {
  std::mt19937_64 random;
  const Words from = random_words(random);
  const Words delta = make_delta(from, nudged(from, 0.01, random)).value();
  const auto is_refused = [](const char* flaw) {
    return ThrowsMessage<std::invalid_argument>(HasSubstr(flaw));
  };
  for (auto end = delta.begin() + 1; end != delta.end(); ++end) {
    EXPECT_THAT([&] { applied({delta.begin(), end}, from); }, is_refused("cut short"));
  }
  Words longer = delta;
  longer.push_back(0);
  EXPECT_THAT([&] { applied(longer, from); }, is_refused("after its last change"));
  EXPECT_THAT([&] { applied(delta, Words(kWords / 2)); }, is_refused("past the end"));
  // One change, with no gap, that rises by 65,536.
  EXPECT_THAT([&] { applied({std::uint64_t{1} << 55U | std::uint64_t{1} << 37U | 1U, 0}, from); },
              is_refused("16 bits"));
}

TEST(Delta, NeverWritesOutsideItsMemoryWhateverBitIsFlipped) {
  std::mt19937_64 random;
  const Words from = random_words(random, 256);
  const Words to = nudged(from, 0.05, random);
  const Words delta = make_delta(from, to).value();
  for (std::size_t bit = 0; bit < 64 * delta.size(); ++bit) {
    Words damaged = delta;
    damaged[bit / 64] ^= std::uint64_t{1} << bit % 64;
    Words memory = from;
    memory.resize(4 * from.size());
    try {
      apply_delta(damaged, std::span(memory).first(from.size()));
      EXPECT_FALSE(std::ranges::equal(std::span(memory).first(to.size()), to)) << bit;
    } catch (const std::invalid_argument& error) {
      EXPECT_THAT(error.what(), testing::StartsWith("the delta "));
    }
    EXPECT_EQ(Words(memory.begin() + std::ssize(from), memory.end()), Words(3 * from.size())) << bit;
  }
}

}  // namespace
}  // namespace baton::worker::stream

#include <gmock/gmock.h>
#include <sys/mman.h>

#include "tests/worker/ranks.hpp"

namespace baton::worker {
namespace {

using kernels::Layout;
using testing::HasSubstr;
using testing::Optional;

struct Case {
  std::string device;
  Layout layout;
  int hidden;
};

class ArenaTest : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    if (const auto absence = absence_of(GetParam().device)) {
      GTEST_SKIP() << *absence;
    }
    rank.emplace(manifest, weights::Parallel{}, 0, GetParam().device, GetParam().layout,
                 [] { return make_kernels(GetParam().device, 2); });
    arena = &rank->arena;
  }

  void copy(unsigned seed) {
    Trainer trainer(manifest, seed);
    trainer.spread(1);
    rank->pull(trainer);
  }

  Bytes contents() { return rank->contents(); }
  std::optional<std::string> digest_fault() { return rank->digest_fault(); }

  weights::Manifest manifest = weights::tiny_manifest(3, GetParam().hidden);
  std::optional<Rank> rank;
  Arena* arena = nullptr;
};

TEST(ArenaDeathTest, AFailedExchangeOfItsHalvesEndsTheWorker) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const weights::Manifest manifest = weights::tiny_manifest(3, 64);
  Rank rank(manifest, weights::Parallel{}, 0, "cpu", Layout::blocked, [] { return make_kernels("cpu", 1); });
  rank.arena.select(1);
  const memory::Descriptor second = rank.arena.wake();
  const auto exchange_with_a_hole = [&] {
    ::munmap(rank.arena.region().data(), 1);
    rank.arena.select(0);
  };
  EXPECT_EXIT(exchange_with_a_hole(), testing::ExitedWithCode(EXIT_FAILURE), "");
}

TEST_P(ArenaTest, TheDigestPassesOnlyOnceFinalizeHasRun) {
  copy(1);
  EXPECT_EQ(rank->intake.ledger().coverage_fault(), std::nullopt);
  EXPECT_THAT(digest_fault(), Optional(HasSubstr("different in the engine's memory: experts.0.gate")));
  arena->finalize();
  EXPECT_EQ(digest_fault(), std::nullopt);
}

TEST_P(ArenaTest, FinalizeTwiceChangesNothingAndNeitherDoesItsInverse) {
  copy(1);
  const Bytes canonical = contents();
  arena->finalize();
  const Bytes runtime = contents();
  EXPECT_NE(runtime, canonical);
  arena->finalize();
  EXPECT_EQ(contents(), runtime);
  arena->to_canonical();
  arena->to_canonical();
  EXPECT_EQ(contents(), canonical);
}

TEST_P(ArenaTest, OneFlippedBitAnywhereIsNamed) {
  copy(1);
  arena->finalize();
  flip_bit(arena->region(), rank->shard.arena_bytes() - 1);
  EXPECT_EQ(digest_fault(), "different in the engine's memory: experts.2.down.weight");
}

TEST_P(ArenaTest, ParkedWeightsComeBackAsTheyWereAtTheSameAddress) {
  copy(1);
  arena->finalize();
  const Bytes before = contents();
  const std::byte* address = arena->region().data();
  for (int turn = 0; turn < 3; ++turn) {
    arena->park(testing::TempDir());
    arena->wake();
  }
  EXPECT_EQ(arena->region().data(), address);
  EXPECT_EQ(contents(), before);
  EXPECT_FALSE(arena->awaits_finalize());
}

TEST_P(ArenaTest, AnUpdateGivesTheSameBytesWithAndWithoutSleep) {
  copy(1);
  arena->finalize();
  copy(2);
  arena->finalize();
  const Bytes awake = contents();
  arena->discard();
  arena->wake();
  copy(2);
  arena->finalize();
  EXPECT_EQ(contents(), awake);
  EXPECT_EQ(digest_fault(), std::nullopt);
}

auto cases_on(const std::string& device) {
  // Hidden size equal to the expert width, and twice it: the shapes at which a guess from the shape fails.
  return testing::Values(Case{device, Layout::transposed, 128}, Case{device, Layout::transposed, 256},
                         Case{device, Layout::blocked, 128}, Case{device, Layout::blocked, 256});
}

std::string case_name(const testing::TestParamInfo<Case>& info) {
  return fmt::format("{}_{}", name_of(info.param.layout), info.param.hidden);
}

INSTANTIATE_TEST_SUITE_P(Cpu, ArenaTest, cases_on("cpu"), case_name);
INSTANTIATE_TEST_SUITE_P(Cuda, ArenaTest, cases_on("cuda:0"), case_name);

}  // namespace
}  // namespace baton::worker

#include <gmock/gmock.h>

#include "tests/weights/models.hpp"
#include "weights/ledger.hpp"

namespace baton::weights {
namespace {

using testing::HasSubstr;
using testing::Optional;
using testing::ThrowsMessage;

constexpr std::uint64_t kBucket = 4096;

class PlanTest : public testing::Test {
 protected:
  /// Replays the plan as the worker does. A piece's digest is its length, plus `bias` if it is a repeat.
  Ledger replay(std::uint64_t bias = 0) {
    plan = make_plan(destinations, {&sources, 1}, kBucket);
    Ledger ledger(destinations, plan);
    for (const auto& bucket : plan.buckets) {
      for (const Piece& piece : bucket.pieces) {
        ledger.record(piece, piece.runs, 1, {1, piece.runs.length + (piece.repeat ? bias : 0)});
      }
    }
    return ledger;
  }

  std::vector<kernels::Digest> faithful_read_back() const {
    std::vector<kernels::Digest> digests;
    digests.reserve(destinations.targets.size());
    for (const Target& target : destinations.targets) {
      digests.push_back(target.elements);
    }
    return digests;
  }

  Manifest manifest = tiny_manifest();
  Destinations destinations{Shard(manifest, {}, 0), kBucket};
  Offer sources = master_weights(manifest);
  Plan plan;
};

TEST_F(PlanTest, TensorsLargerThanABucketAreSplitAndCoveredOnce) {
  EXPECT_EQ(replay().coverage_fault(), std::nullopt);
  EXPECT_EQ(plan.buckets.size(), manifest.elements() * 4 / kBucket + 1);
  for (const auto& bucket : plan.buckets) {
    std::uint64_t end = 0;
    for (const Piece& piece : bucket.pieces) {
      EXPECT_GE(piece.offset, end);
      end = piece.offset + piece.runs.length * 4;
    }
    EXPECT_LE(end, kBucket);
  }
}

TEST_F(PlanTest, PerExpertNamesCoverTheFusedParameters) {
  sources.clear();
  for (const Tensor& tensor : manifest.tensors()) {
    sources.push_back({tensor.name, "bfloat16", manifest.find(tensor.name)->shape});
  }
  EXPECT_EQ(replay().coverage_fault(), std::nullopt);
}

TEST_F(PlanTest, AMisnamedTensorIsBothMissingAndUnexpected) {
  sources[1].name = "bais";
  EXPECT_EQ(replay().coverage_fault(), "missing: bias; unexpected: bais");
}

TEST_F(PlanTest, ATensorOfTheSameSizeInAnotherShapeIsRefused) {
  sources[0].shape = {128, 16};
  EXPECT_EQ(replay().coverage_fault(),
            "missing: embed; mismatched: embed is float32 [128, 16] and the model needs bfloat16 [16, 128]");
}

TEST_F(PlanTest, ADtypeWithNoConversionIsRefused) {
  sources[1].dtype = "complex64";
  EXPECT_THAT(replay().coverage_fault(), Optional(HasSubstr("bias is complex64")));
}

TEST_F(PlanTest, AnEmptyOfferHasNoBucketAndALongListIsCut) {
  sources.clear();
  EXPECT_THAT(replay().coverage_fault(), Optional(HasSubstr("experts.1.gate.weight and 3 more")));
  EXPECT_TRUE(plan.buckets.empty());
}

TEST_F(PlanTest, ATiedNameOnTheSameMemoryIsNotSentTwice) {
  sources.push_back({"head", "float32", sources[0].shape, 0});
  EXPECT_EQ(replay().coverage_fault(), std::nullopt);
  EXPECT_TRUE(plan.repeats.empty());
}

TEST_F(PlanTest, ATiedNameOnOtherMemoryMustAgree) {
  sources.push_back({"head", "float32", sources[0].shape});
  EXPECT_EQ(replay().coverage_fault(), std::nullopt);
  EXPECT_EQ(replay(1).coverage_fault(), "tied but different: embed (sent again as head)");
}

TEST_F(PlanTest, ANameListedTwiceMustAgreeToo) {
  sources.push_back(sources[0]);
  EXPECT_EQ(replay(1).coverage_fault(), "tied but different: embed (sent again as embed)");
}

TEST_F(PlanTest, APartOutsideItsTensorIsRefused) {
  sources[0].part = Part{{12, 0}, {8, 128}};
  EXPECT_EQ(replay().coverage_fault(),
            "missing: embed; mismatched: embed is [16, 128] and has no part [8, 128] at [12, 0]");
}

TEST_F(PlanTest, WhatSeveralRanksHoldIsTakenOnceAndFromTheFirst) {
  Offer first = sources;
  first[0].part = Part{{4, 32}, {8, 64}};
  plan = make_plan(destinations, std::vector{first, sources, sources}, kBucket);
  std::vector<std::uint64_t> taken(3);
  for (const Bucket& bucket : plan.buckets) {
    for (const Piece& piece : bucket.pieces) {
      taken[bucket.origin] += piece.runs.count * piece.runs.length;
    }
  }
  const std::uint64_t rest = 16 * 128 - 8 * 64;
  EXPECT_THAT(taken, testing::ElementsAre(manifest.elements() - rest, rest, 0));
  EXPECT_FALSE(plan.has_gaps);
}

TEST_F(PlanTest, CoverageCountsWhatWasWrittenAndNotWhatWasPlanned) {
  plan = make_plan(destinations, {&sources, 1}, kBucket);
  Ledger ledger(destinations, plan);
  for (std::size_t bucket = 1; bucket < plan.buckets.size(); ++bucket) {
    for (const Piece& piece : plan.buckets[bucket].pieces) {
      ledger.record(piece, piece.runs, 0, {});
    }
  }
  const Piece& again = plan.buckets[1].pieces[0];
  ledger.record(again, again.runs, 0, {});
  EXPECT_EQ(ledger.coverage_fault(), "missing: embed (in part); written twice: embed");
}

TEST_F(PlanTest, TheDigestTellsDamageInTransitFromDamageInTheArena) {
  Ledger ledger = replay();
  auto read_back = faithful_read_back();
  EXPECT_EQ(ledger.digest_fault(read_back), std::nullopt);
  ++read_back[2];
  EXPECT_EQ(ledger.digest_fault(read_back), "different in the engine's memory: experts.0.gate.weight");
  ledger.record(plan.buckets[0].pieces[0], {}, 1, {2, 0});
  EXPECT_EQ(ledger.digest_fault(faithful_read_back()), "different from what the trainer sent: embed");
}

TEST(Manifest, TensorsThatDoNotTileTheirParameterAreRefused) {
  EXPECT_THAT(
      [] {
        Manifest::parse(R"({"parameters": [{"name": "w", "dtype": "float32", "shape": [4], "role": "plain",
                                            "aliases": [], "tensors": [{"name": "w.0", "shape": [3]}]}]})");
      },
      ThrowsMessage<std::invalid_argument>(HasSubstr("w do not add up")));
}

}  // namespace
}  // namespace baton::weights

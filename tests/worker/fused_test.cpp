#include <gmock/gmock.h>

#include "tests/worker/ranks.hpp"

namespace baton::worker {
namespace {

using kernels::Layout;

class Fused : public testing::TestWithParam<std::tuple<int, int, weights::Parallel>> {};

TEST_P(Fused, OnePassGivesTheBytesAndDigestsOfCopyAndFinalizeByTheReferenceKernels) {
  const auto& [hidden, trainers, parallel] = GetParam();
  const weights::Manifest manifest =
      parallel.ranks == 1 ? weights::tiny_manifest(3, hidden) : weights::decoder_manifest();
  Trainer trainer(manifest, hidden + trainers);
  trainer.spread(trainers);
  for (int index = 0; index < parallel.ranks; ++index) {
    Rank reference(manifest, parallel, index, "cpu", Layout::blocked, kernels::make_reference_kernels);
    Rank fused(
        manifest, parallel, index, "cpu", Layout::blocked, [] { return make_kernels("cpu", 2); }, true);
    ASSERT_EQ(reference.arena.fused_experts(), nullptr);
    ASSERT_NE(fused.arena.fused_experts(), nullptr);
    reference.pull(trainer);
    reference.arena.finalize();
    fused.pull(trainer);
    fused.arena.overwrite();
    EXPECT_EQ(fused.contents(), reference.contents());
    fused.arena.finalize();
    EXPECT_EQ(fused.contents(), reference.contents());
    EXPECT_EQ(fused.arena.read_back(), reference.arena.read_back());
    EXPECT_EQ(fused.intake.ledger().coverage_fault(), std::nullopt);
    EXPECT_EQ(fused.digest_fault(), std::nullopt);
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Fused,
                         testing::Combine(testing::Values(128, 384), testing::Values(1, 5),
                                          testing::Values(weights::Parallel{}, weights::parallel_of(2, 2, 1),
                                                          weights::parallel_of(2, 1, 2))));

TEST(FusedKernels, ARunThatLeavesItsMatrixIsRefused) {
  const auto kernels = kernels::make_simd_kernels(1);
  const kernels::ExpertShape shape{kernels::Role::w2, kernels::DType::bfloat16, 128, 64};
  Bytes source(4);
  Bytes matrix(2 * shape.rows * shape.columns);
  const kernels::BlockedTransfer past{
      {source.data(), matrix.data(), 2, shape.dtype, shape.dtype, 0, 0}, shape, 8191};
  EXPECT_THAT([&] { kernels->fused()->transfer_blocked({&past, 1}, {}); },
              testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr("do not fit in the matrix")));
}

}  // namespace
}  // namespace baton::worker

#include <gmock/gmock.h>

#include <cmath>

#include "tests/kernels/host_device.hpp"
#include "tests/worker/ranks.hpp"

namespace baton::worker {
namespace {

using namespace weights;
using kernels::DType;
using testing::HasSubstr;
using testing::Optional;
using testing::StartsWith;
using testing::ThrowsMessage;

/// One of a tensor's matrices in a checkpoint, and how much of the weight each element stands for.
struct Matrix {
  weights::Extent extent;
  std::uint64_t element_size;
  weights::Extent step;
  Bytes bytes = Bytes(extent.rows * extent.columns * element_size);

  void append_part(const std::optional<Cut>& cut, Bytes& into) const {
    Box box = Box::whole(extent);
    if (cut) {
      const std::uint64_t unit = cut->axis == Axis::rows ? step.rows : step.columns;
      const std::uint64_t first = cut->range.start / unit;
      (cut->axis == Axis::rows ? box.rows : box.columns) = {
          first, cut->range.size == 0 ? 0 : ceil_div(cut->range.end(), unit) - first};
    }
    for (std::uint64_t row = box.rows.start; row < box.rows.end(); ++row) {
      std::copy_n(&bytes[(row * extent.columns + box.columns.start) * element_size],
                  box.columns.size * element_size, std::back_inserter(into));
    }
  }
};

/// Casts and quantizes one whole projection with the reference kernels.
std::vector<Matrix> checkpoint_form(const Parameter& parameter, const float* values, weights::Extent extent) {
  const auto reference = kernels::make_reference_kernels();
  Matrix cast{extent, kernels::size_of(parameter.dtype), {1, 1}};
  const kernels::Transfer transfer{reinterpret_cast<const std::byte*>(values),
                                   cast.bytes.data(),
                                   extent.rows * extent.columns,
                                   DType::float32,
                                   parameter.dtype,
                                   0,
                                   0};
  reference->transfer({&transfer, 1}, {}, kernels::Reuse::soon);
  const kernels::Weight weight{cast.bytes.data(), parameter.dtype, extent.rows, extent.columns};
  if (!parameter.scheme) {
    return {cast};
  }
  if (const auto* scheme = std::get_if<kernels::Fp8Scheme>(&*parameter.scheme)) {
    std::vector<Matrix> out{{extent, 1, {1, 1}}, {scale_shape(weight, *scheme), 4, unit_of(weight, *scheme)}};
    const kernels::Fp8Quantization item{weight, *scheme, out[0].bytes.data(), out[1].bytes.data()};
    reference->quantize_fp8({&item, 1});
    return out;
  }
  const auto& scheme = std::get<kernels::IntScheme>(*parameter.scheme);
  const auto [packed, scales, zero_points] = output_shapes(weight, scheme);
  const std::uint64_t group = unit_of(weight, scheme).columns;
  std::vector<Matrix> out{{packed, 4, {1, 32 / scheme.bits}},
                          {scales, 2, {1, group}},
                          {zero_points, 4, {32 / scheme.bits, group}}};
  const kernels::IntQuantization item{weight, scheme, out[0].bytes.data(), out[1].bytes.data(),
                                      out[2].bytes.data()};
  reference->quantize_int({&item, 1});
  out.resize(scheme.symmetric ? 2 : 3);
  return out;
}

/// Cuts up what was quantized whole: the payload of the rank's experts, and all else of every expert.
Bytes expected_contents(const Shard& shard, const Trainer& trainer) {
  Bytes all;
  for (const HeldParameter& held : shard.parameters()) {
    const Parameter& parameter = *held.parameter;
    const Floats& values = trainer.model[&parameter - shard.manifest().parameters().data()];
    const weights::Extent extent = projection_of(parameter);
    std::vector<Bytes> arrays(4);
    for (std::uint64_t row = 0; row < parameter.matrix.rows; row += extent.rows) {
      const bool own =
          !parameter.role || std::ranges::binary_search(shard.experts(), row / parameter.tensors.shape[1]);
      const std::vector<Matrix> matrices = checkpoint_form(parameter, &values[row * extent.columns], extent);
      for (std::size_t index = own ? 0 : 1; index < matrices.size(); ++index) {
        matrices[index].append_part(held.cut, arrays[index]);
      }
      if (parameter.scheme && std::holds_alternative<kernels::IntScheme>(*parameter.scheme)) {
        std::ranges::copy(std::as_bytes(std::span(&extent, 1)), std::back_inserter(arrays.back()));
      }
    }
    std::ranges::copy(arrays | std::views::join, std::back_inserter(all));
  }
  return all;
}

struct Backend {
  std::string device;
  MakeKernels make = [device = device] { return make_kernels(device, 2); };
};

std::ostream& operator<<(std::ostream& stream, const Backend& backend) { return stream << backend.device; }

class ShardedUpdate : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    if (const auto absence = absence_of(GetParam().device)) {
      GTEST_SKIP() << *absence;
    }
  }

  void start(const Decoder& model, const Parallel& parallel,
             kernels::Layout layout = kernels::Layout::canonical) {
    ranks.clear();
    manifest = decoder_manifest(model);
    for (int rank = 0; rank < parallel.ranks; ++rank) {
      ranks.push_back(
          std::make_unique<Rank>(manifest, parallel, rank, GetParam().device, layout, GetParam().make));
    }
  }

  void copy(const Trainer& trainer) {
    for (const auto& rank : ranks) {
      rank->pull(trainer);
    }
    for (const auto& rank : ranks) {
      rank->pull_scales(ranks);
    }
  }

  void update_and_compare(unsigned seed, std::size_t trainer_ranks, float deviation = 1) {
    Trainer trainer(manifest, seed, deviation);
    trainer.spread(trainer_ranks);
    copy(trainer);
    for (const auto& rank : ranks) {
      SCOPED_TRACE(fmt::format("seed {}, rank {}", seed, rank->shard.rank()));
      ASSERT_EQ(rank->intake.ledger().coverage_fault(), std::nullopt);
      ASSERT_TRUE(rank->contents() == expected_contents(rank->shard, trainer));
      rank->arena.finalize();
      ASSERT_EQ(rank->digest_fault(), std::nullopt);
      ASSERT_EQ(rank->intake.ledger().traffic().read, 4 * rank->shard.elements_from_trainer());
    }
  }

  Manifest manifest;
  std::vector<std::unique_ptr<Rank>> ranks;
};

TEST_P(ShardedUpdate, HoweverTheTrainerCutsTheBytesAreThoseOfQuantizingWholeTensors) {
  Parallel dealt = parallel_of(4, 2, 4);
  dealt.round_robin = true;
  unsigned seed = 0;
  for (const std::string& scheme :
       {std::string("null"), int_scheme(4, "32", true), int_scheme(4, "32", false),
        int_scheme(8, "null", false), int_scheme(4, "null", true), fp8_scheme("[16, 32]"),
        fp8_scheme("[16, 16]", true), fp8_scheme("null")}) {
    for (const Parallel& parallel : {Parallel{}, parallel_of(4, 4), parallel_of(4, 1, 2), dealt}) {
      SCOPED_TRACE(fmt::format("{}, tp {}, ep {}", scheme, parallel.tp, parallel.ep));
      start({.scheme = scheme, .experts = 5}, parallel);
      update_and_compare(++seed, 5);
    }
  }
}

TEST_P(ShardedUpdate, BlocksThatStraddleTheTrainersShardsAreQuantizedWhole) {
  start({.scheme = fp8_scheme("[128, 128]"), .experts = 3}, parallel_of(2, 1, 2));
  for (unsigned seed = 0; seed < 5; ++seed) {
    update_and_compare(seed, 3);
  }
}

TEST_P(ShardedUpdate, FusedTensorsAndTiedWeightsAreCutToo) {
  for (const Parallel& parallel :
       {parallel_of(2, 2), Parallel{.ranks = 4, .ep = 4, .lm_head_tp = 2, .round_robin = true}}) {
    start({.fused = true, .tied = true}, parallel, kernels::Layout::blocked);
    update_and_compare(1, 4);
  }
}

TEST_P(ShardedUpdate, TenUpdatesOfGrowingMagnitudeEachEqualAFreshQuantization) {
  for (const std::string& scheme : {int_scheme(4, "32", false), fp8_scheme("[32, 32]")}) {
    start({.scheme = scheme, .experts = 2}, parallel_of(2, 1, 2));
    for (unsigned step = 0; step < 10; ++step) {
      update_and_compare(step, 1, std::pow(10.0F, static_cast<float>(step) - 4));
    }
  }
}

TEST_P(ShardedUpdate, RanksWithNoExpertStillGetEveryScale) {
  start({.scheme = int_scheme(4, "32", true), .experts = 2}, parallel_of(4, 1, 4));
  update_and_compare(1, 2);
  EXPECT_EQ(ranks[3]->intake.ledger().traffic().experts_read, 0);
  EXPECT_EQ(ranks[3]->intake.ledger().traffic().expert_scales_written, 2 * 3 * (128 * 4 * 2 + 16));
}

TEST_P(ShardedUpdate, ARankNeverAsksForAnExpertThatItDoesNotOwn) {
  start({.scheme = int_scheme(4, "32", true), .experts = 8}, parallel_of(4, 1, 4));
  Trainer trainer(manifest, 1);
  trainer.spread(1);
  const std::size_t w2 = manifest.tensors()[manifest.find("model.layers.1.mlp.experts.w2")->first].parameter;
  const auto plan = ranks[2]->intake.make_plan(trainer.offers);
  std::set<std::uint64_t> asked;
  for (const Bucket& bucket : std::span(plan->buckets).first(plan->trainer_buckets)) {
    for (const Piece& piece : bucket.pieces) {
      if (piece.source == w2) {
        asked.insert({piece.runs.from / 128 / 128, (piece.runs.from + piece.runs.length - 1) / 128 / 128});
      }
    }
  }
  EXPECT_THAT(asked, testing::ElementsAre(4, 5));
}

TEST_P(ShardedUpdate, PackedWeightsPassTheDigestOnlyOnceRepackedAndRestoreUndoesThat) {
  start({.scheme = int_scheme(4, "32", true)}, {});
  Trainer trainer(manifest, 1);
  trainer.spread(1);
  copy(trainer);
  Rank& rank = *ranks.front();
  const Bytes checkpoint = rank.contents();
  EXPECT_THAT(rank.digest_fault(),
              Optional(HasSubstr("memory: model.layers.0.self_attn.q_proj.weight_packed")));
  rank.arena.finalize();
  rank.arena.finalize();
  EXPECT_EQ(rank.digest_fault(), std::nullopt);
  rank.arena.to_canonical();
  EXPECT_TRUE(rank.contents() == checkpoint);
}

TEST_P(ShardedUpdate, APartThatNoRankOffersIsMissingAndIsNotQuantized) {
  start({.scheme = fp8_scheme("null")}, {});
  Trainer trainer(manifest, 1);
  trainer.spread(1);
  trainer.offers[0][1].part = Part{{0, 0}, {127, 128}};
  copy(trainer);
  EXPECT_TRUE(ranks[0]->plan->has_gaps);
  EXPECT_THAT(
      ranks[0]->intake.ledger().coverage_fault(),
      Optional(StartsWith(
          "missing: model.layers.0.self_attn.q_proj.weight, model.layers.0.self_attn.q_proj.weight_scale")));
}

TEST_P(ShardedUpdate, ANaNIsNamedWithItsPlaceInTheWholeTensor) {
  start({.scheme = int_scheme(4, "32", true)}, parallel_of(2, 2));
  Trainer trainer(manifest, 1);
  const std::size_t w2 = manifest.tensors()[manifest.find("model.layers.1.mlp.experts.w2")->first].parameter;
  trainer.model[w2][(7 * 128 + 100) * 128 + 99] = NAN;
  trainer.spread(3);
  EXPECT_THAT(
      [&] { ranks[1]->pull(trainer); },
      ThrowsMessage<std::domain_error>("model.layers.1.mlp.experts.7.down.weight cannot be quantized: it "
                                       "has a NaN at row 100, column 99"));
}

INSTANTIATE_TEST_SUITE_P(Cpu, ShardedUpdate, testing::Values(Backend{"cpu"}));
INSTANTIATE_TEST_SUITE_P(GridOnHost, ShardedUpdate,
                         testing::Values(Backend{
                             "cpu", [] {
                               return std::make_unique<kernels::cuda::GridKernels<kernels::HostDevice>>();
                             }}));
INSTANTIATE_TEST_SUITE_P(Cuda, ShardedUpdate, testing::Values(Backend{"cuda:0"}));

}  // namespace
}  // namespace baton::worker

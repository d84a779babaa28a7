#include <gmock/gmock.h>

#include "tests/weights/models.hpp"

namespace baton::weights {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using testing::Throws;
using testing::ThrowsMessage;

/// Such as "rows 32+32 by tp".
std::string cut_text(const Shard& shard, std::string_view name) {
  for (const HeldParameter& held : shard.parameters()) {
    if (std::ranges::any_of(held.names, [&](const std::string& known) { return known.ends_with(name); })) {
      const auto& cut = held.cut;
      return cut ? fmt::format("{} {}+{} by {}", cut->axis == Axis::rows ? "rows" : "columns",
                               cut->range.start, cut->range.size, name_of(cut->group))
                 : "whole";
    }
  }
  return "absent";
}

auto refused(const char* key, const char* message) {
  return AllOf(Throws<CannotShard>(Field(&CannotShard::key, key)), ThrowsMessage<CannotShard>(message));
}

auto cutting(const Decoder& model, const Parallel& parallel, int rank = 0) {
  return [=] {
    const Manifest manifest = decoder_manifest(model);
    const Shard shard(manifest, parallel, rank);
  };
}

TEST(Experts, AnUnevenSplitGivesTheFirstRanksOneMore) {
  Parallel parallel = parallel_of(8, 1, 4);
  EXPECT_THAT(parallel.experts_of(1, 10), ElementsAre(3, 4, 5));
  EXPECT_THAT(parallel.experts_of(2, 10), ElementsAre(6, 7));
  EXPECT_THAT(parallel.experts_of(7, 10), ElementsAre(8, 9));
  EXPECT_THAT(parallel.experts_of(2, 2), IsEmpty());
  parallel.round_robin = true;
  EXPECT_THAT(parallel.experts_of(1, 10), ElementsAre(1, 5, 9));
  EXPECT_THAT(parallel.experts_of(6, 10), ElementsAre(2, 6));
}

TEST(Cuts, EachSizeFeedsItsOwnGroup) {
  const Manifest manifest = decoder_manifest();
  const Shard shard(manifest,
                    {.ranks = 32, .tp = 2, .mlp_tp = 4, .o_proj_tp = 8, .lm_head_tp = 16, .embedding_tp = 32},
                    13);
  EXPECT_EQ(cut_text(shard, "q_proj.weight"), "rows 64+64 by tp");
  EXPECT_EQ(cut_text(shard, "q_proj.bias"), "rows 64+64 by tp");
  EXPECT_EQ(cut_text(shard, "0.mlp.up_proj.weight"), "rows 32+32 by mlp_tp");
  EXPECT_EQ(cut_text(shard, "0.mlp.down_proj.weight"), "columns 32+32 by mlp_tp");
  EXPECT_EQ(cut_text(shard, "o_proj.weight"), "columns 80+16 by o_proj_tp");
  EXPECT_EQ(cut_text(shard, "lm_head.weight"), "rows 104+0 by lm_head_tp");
  EXPECT_EQ(cut_text(shard, "embed_tokens.weight"), "rows 52+4 by embedding_tp");
  for (const char* name : {"o_proj.bias", "kv_a_proj_with_mqa.weight", "mlp.gate.weight"}) {
    EXPECT_EQ(cut_text(shard, name), "whole") << name;
  }
}

TEST(Cuts, MlpTpLeavesMoeLayersAlone) {
  const Manifest manifest = decoder_manifest();
  const Shard shard(manifest, {.ranks = 2, .mlp_tp = 2}, 1);
  EXPECT_EQ(cut_text(shard, "0.mlp.up_proj.weight"), "rows 64+64 by mlp_tp");
  EXPECT_EQ(cut_text(shard, "shared_experts.up_proj.weight"), "whole");
  EXPECT_EQ(cut_text(shard, "experts.w13"), "whole");
}

TEST(Cuts, ANameWithNoLayerIndexIsNotMoe) {
  const Architecture architecture{.moe_layers = {0, 1}};
  EXPECT_TRUE(is_in_moe_layer("model.layers.1.mlp.up_proj.weight", architecture));
  EXPECT_FALSE(is_in_moe_layer("model.layers.10.mlp.up_proj.weight", architecture));
  EXPECT_FALSE(is_in_moe_layer("model.layers.mlp.up_proj.weight", architecture));
  EXPECT_FALSE(is_in_moe_layer("model.mlp.up_proj.weight", architecture));
  EXPECT_FALSE(is_in_moe_layer("model.layers.1.mlp.up_proj.weight", {}));
}

TEST(Cuts, ExpertsAreCutByTpOnlyWithoutExpertParallelism) {
  const Manifest manifest = decoder_manifest();
  EXPECT_EQ(cut_text(Shard(manifest, parallel_of(2, 2), 1), "experts.w13"), "rows 64+64 by tp");
  EXPECT_EQ(cut_text(Shard(manifest, parallel_of(2, 2), 1), "experts.w2"), "columns 64+64 by tp");
  EXPECT_EQ(cut_text(Shard(manifest, parallel_of(2, 2, 2), 1), "experts.w13"), "whole");
}

TEST(Cuts, RanksBeyondTheKvHeadsShareThem) {
  const Manifest manifest = decoder_manifest();
  EXPECT_EQ(cut_text(Shard(manifest, parallel_of(4, 4), 1), "k_proj.weight"), "rows 0+16 by tp");
  EXPECT_EQ(cut_text(Shard(manifest, parallel_of(4, 4), 2), "k_proj.weight"), "rows 16+16 by tp");
}

TEST(Cuts, TiedWeightsAreHeldOnceUnlessTheirSizesDiffer) {
  const Manifest manifest = decoder_manifest({.tied = true});
  EXPECT_EQ(Shard(manifest, parallel_of(2, 2), 1).parameters().size(), manifest.parameters().size());
  const Shard apart(manifest, {.ranks = 2, .lm_head_tp = 2}, 1);
  EXPECT_EQ(cut_text(apart, "embed_tokens.weight"), "whole");
  EXPECT_EQ(cut_text(apart, "lm_head.weight"), "rows 64+6 by lm_head_tp");
}

TEST(Cuts, ASizeThatDoesNotDivideNamesTheTensorAndTheNumbers) {
  EXPECT_THAT(
      cutting({}, {.ranks = 16, .tp = 16}),
      refused("tp", "tp 16 does not divide the 8 attention heads of model.layers.0.self_attn.q_proj.weight"));
  EXPECT_THAT(
      cutting({}, {.ranks = 3, .mlp_tp = 3}),
      refused("mlp_tp", "mlp_tp 3 does not divide the 128 rows of model.layers.0.mlp.up_proj.weight"));
  EXPECT_THAT(cutting({}, {.ranks = 3, .lm_head_tp = 3}),
              refused("lm_head_tp",
                      "lm_head_tp 3 does not divide the 128 rows, once rounded up to a multiple "
                      "of 64, of lm_head.weight"));
}

TEST(Cuts, ACutThroughAQuantizationUnitIsRefused) {
  EXPECT_THAT(cutting({int_scheme(4, "128", true)}, {.ranks = 2, .o_proj_tp = 2}),
              refused("o_proj_tp",
                      "o_proj_tp 2 cuts the 128 columns of model.layers.0.self_attn.o_proj.weight "
                      "at 64, which is inside a quantization unit of 128"));
  EXPECT_THAT(cutting({fp8_scheme("[128, 128]")}, {.ranks = 2, .mlp_tp = 2}, 1),
              refused("mlp_tp",
                      "mlp_tp 2 cuts the 128 rows of model.layers.0.mlp.up_proj.weight at 64, which "
                      "is inside a quantization unit of 128"));
  EXPECT_THAT(cutting({int_scheme(4, "null", false)}, {.ranks = 32, .mlp_tp = 32}),
              refused("mlp_tp",
                      "mlp_tp 32 cuts the 128 rows of model.layers.0.mlp.up_proj.weight at 4, which "
                      "is inside a quantization unit of 8"));
}

TEST(Cuts, ExpertParallelismNeedsExperts) {
  ManifestText text;
  text.add("w", {4, 4});
  const Manifest manifest = text.parse();
  EXPECT_THAT([&] { Shard(manifest, parallel_of(2, 1, 2), 0); },
              refused("ep", "the model has no fused experts to deal to 2 ranks"));
}

TEST(Manifest, AGroupSizeThatDoesNotDivideNamesTheTensor) {
  EXPECT_THAT([] { decoder_manifest({int_scheme(4, "48", true)}); },
              ThrowsMessage<std::invalid_argument>(
                  AllOf(testing::HasSubstr("q_proj.weight cannot be quantized"), testing::HasSubstr("48"))));
}

}  // namespace
}  // namespace baton::weights

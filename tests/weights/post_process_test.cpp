#include "weights/post_process.hpp"

#include <gmock/gmock.h>

#include "tests/weights/models.hpp"

namespace baton::weights {
namespace {

using kernels::Layout;
using testing::HasSubstr;
using testing::Optional;

TEST(PostProcess, OnlyNoneAndCompressedTensorsFinalize) {
  struct Row {
    const char* config;
    bool restore;
    bool finalize;
  };
  for (const auto& [config, restore, finalize] : {
           Row{"null", false, true},
           Row{R"({"quant_method": "compressed-tensors", "format": "pack-quantized"})", true, true},
           Row{R"({"quant_method": "fp8", "weight_block_size": [128, 128]})", false, false},
           Row{"{}", false, false},
           Row{R"({"quant_method": "awq"})", false, false},
           Row{R"({"format": "compressed-tensors"})", false, false},
       }) {
    EXPECT_EQ(requires_restore_before_update(parse_quantization_config(config)), restore) << config;
    EXPECT_EQ(requires_post_process_after_update(parse_quantization_config(config)), finalize) << config;
  }
}

TEST(PostProcess, AConfigOfTheWrongTypeIsRefused) {
  EXPECT_THROW(parse_quantization_config("[]"), std::invalid_argument);
  EXPECT_THROW(parse_quantization_config(R"({"quant_method": 8})"), std::invalid_argument);
}

TEST(PostProcess, ALayoutThatNeedsFinalizeIsRefusedWhereFinalizeIsSkipped) {
  const Manifest manifest = tiny_manifest();
  const Shard shard(manifest, {}, 0);
  EXPECT_EQ(layout_obstacle(shard, std::nullopt, Layout::blocked), std::nullopt);
  EXPECT_EQ(layout_obstacle(shard, QuantizationConfig{}, Layout::canonical), std::nullopt);
  for (const Layout layout : {Layout::blocked, Layout::transposed}) {
    EXPECT_THAT(layout_obstacle(shard, QuantizationConfig{}, layout), Optional(HasSubstr("needs finalize")));
  }
}

TEST(PostProcess, ALayoutThatDoesNotFitTheExpertsNamesTheTensor) {
  const Manifest manifest = tiny_manifest(2, 100);
  EXPECT_THAT(layout_obstacle({manifest, {}, 0}, std::nullopt, Layout::blocked), Optional(HasSubstr("w13")));
}

TEST(PostProcess, ALayoutMustFitWhatARankHoldsOfTheExperts) {
  const Manifest manifest = decoder_manifest();
  EXPECT_EQ(layout_obstacle({manifest, parallel_of(2, 2), 0}, std::nullopt, Layout::blocked), std::nullopt);
  EXPECT_THAT(layout_obstacle({manifest, parallel_of(4, 4), 0}, std::nullopt, Layout::blocked),
              Optional(HasSubstr("is [64, 128]")));
}

TEST(PostProcess, PackedExpertsAreTransposedAndCannotBeBlocked) {
  const Manifest manifest = decoder_manifest({int_scheme(4, "32", true)});
  const QuantizationConfig config{"compressed-tensors"};
  EXPECT_EQ(layout_obstacle({manifest, {}, 0}, config, Layout::transposed), std::nullopt);
  EXPECT_THAT(layout_obstacle({manifest, {}, 0}, config, Layout::blocked),
              Optional(HasSubstr("is quantized")));
}

}  // namespace
}  // namespace baton::weights

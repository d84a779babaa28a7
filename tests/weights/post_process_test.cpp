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
  EXPECT_EQ(layout_obstacle(manifest, std::nullopt, Layout::blocked), std::nullopt);
  EXPECT_EQ(layout_obstacle(manifest, QuantizationConfig{}, Layout::canonical), std::nullopt);
  for (const Layout layout : {Layout::blocked, Layout::transposed}) {
    EXPECT_THAT(layout_obstacle(manifest, QuantizationConfig{}, layout),
                Optional(HasSubstr("needs finalize")));
  }
}

TEST(PostProcess, ALayoutThatDoesNotFitTheExpertsNamesTheTensor) {
  EXPECT_THAT(layout_obstacle(tiny_manifest(2, 100), std::nullopt, Layout::blocked),
              Optional(HasSubstr("w13")));
}

}  // namespace
}  // namespace baton::weights

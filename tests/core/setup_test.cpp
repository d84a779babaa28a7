#include "coordinator/core/setup.hpp"

#include <gmock/gmock.h>

#include "tests/weights/models.hpp"

namespace baton::core {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using Overrides = std::vector<std::string>;

constexpr std::uint64_t kGiB = std::uint64_t{1} << 30U;

/// The quickstart's job, on a made-up machine and a model of about 100,000 parameters.
class Resolving : public testing::Test {
 protected:
  core::Setup resolve(const Overrides& overrides) const {
    return make_setup(job::load_job("configs/quickstart.yaml", overrides), prepared, machine);
  }

  std::string refusal(const Overrides& overrides) const {
    try {
      resolve(overrides);
    } catch (const job::BadInput& error) {
      return error.what();
    }
    return "accepted";
  }

  protocol::Prepared prepared{.manifest = {weights::tiny_manifest_json(2, 128, 128)},
                              .longest_prompt = 4,
                              .kv_bytes_per_token = 1024};
  Machine machine{.cores = 8, .memory = 16 * kGiB, .built_with_cuda = true, .python = "/python"};
};

TEST_F(Resolving, AutoOffloadsOnlyWhenEverythingDoesNotFitAtOnce) {
  const core::Setup roomy = resolve({"cluster.offload=auto"});
  EXPECT_FALSE(roomy.offload);
  const std::uint64_t everything = roomy.footprint.of(all_holdings());
  EXPECT_FALSE(resolve({"cluster.offload=auto", fmt::format("cluster.memory={}B", everything)}).offload);
  EXPECT_TRUE(resolve({"cluster.offload=auto", fmt::format("cluster.memory={}B", everything - 1)}).offload);
  EXPECT_TRUE(resolve({"cluster.offload=always"}).offload);
}

TEST_F(Resolving, AnImpossibleBudgetIsRefusedWithEachOwnersShare) {
  EXPECT_THAT(refusal({"cluster.memory=1MiB"}),
              AllOf(HasSubstr("cluster.memory: even taking turns"), HasSubstr("staging 2.0 MiB"),
                    HasSubstr("trainer_weights 392.0 KiB"), HasSubstr("its budget is 1.0 MiB")));
}

TEST_F(Resolving, AutoTakesGpusWhereThereAreSome) {
  EXPECT_THAT(resolve({"cluster.devices=2"}).devices, ElementsAre("cpu", "cpu"));
  prepared.gpu_memory = {80 * kGiB, 40 * kGiB};
  EXPECT_THAT(resolve({"cluster.devices=2"}).devices, ElementsAre("cuda:0", "cuda:1"));
  const core::Setup shared = resolve({"cluster.devices=3", "cluster.devices_per_gpu=2"});
  EXPECT_THAT(shared.devices, ElementsAre("cuda:0", "cuda:0", "cuda:1"));
  EXPECT_EQ(shared.budget, 16 * kGiB);
}

TEST_F(Resolving, MissingGpusAreRefusedWithTheCause) {
  EXPECT_THAT(refusal({"cluster.device=cuda"}), HasSubstr("no GPU is visible"));
  prepared.gpu_memory = {kGiB};
  EXPECT_THAT(refusal({"cluster.devices=2"}),
              HasSubstr("needs 2 GPUs and sees 1. Check CUDA_VISIBLE_DEVICES"));
  machine.built_with_cuda = false;
  EXPECT_THAT(refusal({"cluster.device=cuda"}), HasSubstr("Install the CUDA toolkit"));
  EXPECT_THAT(resolve({}).devices, ElementsAre("cpu"));
  EXPECT_THAT(resolve({}).summary, Contains(HasSubstr("the GPUs are not used")));
}

TEST_F(Resolving, AFaultThatCouldNeverFireIsRefused) {
  for (const Overrides& overrides : {
           Overrides{"faults=[{at: restore, version: 1, action: fail}]"},
           Overrides{"faults=[{at: sleep, version: 0, action: fail}]"},
           Overrides{"faults=[{at: wake, version: 1, action: fail}]", "cluster.offload=auto"},
           Overrides{"faults=[{at: copy, version: 1, worker: 1, action: fail}]",
                     "cluster={devices: 2, placement: separate}"},
       }) {
    EXPECT_THAT(refusal(overrides), HasSubstr("faults[0].at: this fault would never fire")) << overrides[0];
  }
}

TEST_F(Resolving, AQuantizationThatUpdatesCannotApplyIsRefusedAndNotIgnored) {
  for (const char* method : {"fp8", "compressed-tensors"}) {
    prepared.quantization_config = {fmt::format(R"({{"quant_method": "{}"}})", method)};
    EXPECT_THAT(refusal({"engine.moe_layout=auto"}), HasSubstr("not supported yet"));
  }
}

}  // namespace
}  // namespace baton::core

#include <gmock/gmock.h>

#include "tests/job/job_folder.hpp"

namespace baton::job {
namespace {

using testing::ElementsAre;
using testing::StartsWith;
using Overriding = JobFolder;

TEST_F(Overriding, LaterOnesWinAndOtherKeysStay) {
  const Job job =
      load(kMinimal + "rollout: {prompts: 2, top_p: 0.5}", {"rollout.prompts=3", "rollout.prompts=4"}).job;
  EXPECT_EQ(job.rollout.prompts, 4);
  EXPECT_EQ(job.rollout.top_p, 0.5);
}

TEST_F(Overriding, AMappingReplacesTheOneInTheFile) {
  const Job job = load(kMinimal + "rollout: {prompts: 2, top_p: 0.5}", {"rollout={prompts: 3}"}).job;
  EXPECT_EQ(job.rollout.prompts, 3);
  EXPECT_EQ(job.rollout.top_p, 1);
}

TEST_F(Overriding, AValueMayHoldAnEqualsSign) {
  EXPECT_THAT(load(kMinimal, {"trainer.command=[python, --rate=1e-3, 010, yes]"}).job.trainer.command,
              ElementsAre("python", "--rate=1e-3", "010", "yes"));
}

TEST_F(Overriding, OneUseOfAnAnchorChangesAlone) {
  const Job job = load(kMinimal + "rollout: &slow {timeout: 2h}\nupdate: *slow", {"rollout.timeout=1s"}).job;
  EXPECT_EQ(job.rollout.timeout, std::chrono::seconds(1));
  EXPECT_EQ(job.update.timeout, std::chrono::hours(2));
}

TEST_F(Overriding, ACommandReplacesOnlyTheFilesBuiltInSettings) {
  const std::string file = kMinimal + "trainer: {learning_rate: 3e-4, timeout: 1m}";
  EXPECT_EQ(load(file, {"trainer.command=[python]"}).job.trainer.timeout, std::chrono::minutes(1));
  EXPECT_EQ(given(load(file, {"trainer.command=[python]", "trainer.command=null"}), "/trainer/learning_rate"),
            3e-4);
  EXPECT_THAT(refusal(file, {"trainer.clip_range=0.1", "trainer.command=[python]"}),
              StartsWith("trainer.clip_range=0.1: trainer.clip_range: is for the built-in trainer"));
}

TEST_F(Overriding, AMalformedOneIsNamedByItsText) {
  expect_overrides_refused({
      {"seed", "an override needs `=`"},
      {"seed=", "nothing follows `=`"},
      {"=1", R"("" is not a key)"},
      {"--seed=1", R"("--seed" is not a key)"},
      {"rollout..prompts=1", R"("rollout..prompts" is not a key)"},
      {"schedule.steps.max=1", R"(steps is "3", which has no keys)"},
      {"faults[0].at=copy", "an override cannot reach into a list"},
      {"rollout={prompts: 1", "rollout: not valid YAML"},
      {"run_dir='a", "run_dir: a quote on this line or after it is never closed"},
      {"rolout.prompts=1", R"(rolout: unknown key "rolout". Did you mean rollout?)"},
  });
}

TEST_F(Overriding, ALaterFaultIsBlamedOnWhereItsKeyWasWritten) {
  const Origins origins =
      load(kMinimal + "faults:\n- at: copy\n  version: 1\n  action: fail", {"rollout.prompts=2"}).origins;
  EXPECT_STREQ(origins.blame("model.path", "gone").what(), "jobs/job.yaml:1: model.path: gone");
  EXPECT_STREQ(origins.blame("rollout.prompts", "few").what(), "rollout.prompts=2: rollout.prompts: few");
  EXPECT_STREQ(origins.blame("faults[0].action", "no").what(), "jobs/job.yaml:8: faults[0].action: no");
  EXPECT_STREQ(origins.blame("data.label_key", "absent").what(), "jobs/job.yaml:2: data.label_key: absent");
  EXPECT_STREQ(origins.blame("rollout.timeout", "short").what(), "jobs/job.yaml: rollout.timeout: short");
}

}  // namespace
}  // namespace baton::job

#include <fmt/core.h>

#include "tests/coordinator/scripted_runs.hpp"

namespace baton::coordinator {
namespace {

using protocol::Version;
using Resume = ScriptedRuns;

TEST_F(Resume, TheSameCommandGoesOnFromTheCheckpoint) {
  EXPECT_THAT(run({}, 3).text,
              EndsWith("step 2 is saved, and the same command resumes from it\nthe script failed"));
  EXPECT_EQ(RunFolder(load()).history().checkpoint, save(load().job, 2));

  const Outcome second = run();
  EXPECT_EQ(second.status, 0);
  EXPECT_THAT(second.text, HasSubstr("resuming from the checkpoint of step 2"));
  EXPECT_THAT(second.text, testing::ContainsRegex("step 3/5 [^\n]* 0:00:20 left"));
  EXPECT_THAT(events("start"),
              ElementsAre(R"("version": 0, "resumed": false)", R"("version": 2, "resumed": true)"));
  EXPECT_THAT(events("checkpoint"),
              ElementsAre(R"("step": 2, "position": 32, "carried": 0, "carried_positions": [])",
                          R"("step": 4, "position": 64, "carried": 0, "carried_positions": [])",
                          R"("step": 5, "position": 80, "carried": 0, "carried_positions": [])"));
  EXPECT_THAT(checkpoints(), ElementsAre("baton-step-5"));
  EXPECT_EQ(read("run.json"), "{\"format\": 2}\n");
}

TEST_F(Resume, StepsWithoutACheckpointStartAgainAndOnlyAsTheSameJob) {
  run({}, 1);
  expect_refused({"seed=1"}, HasSubstr("seed: is 1"));
  EXPECT_THAT(run().text, HasSubstr("has steps but no checkpoint: starting again from version 0"));
  EXPECT_EQ(events("step").size(), 6);
}

TEST_F(Resume, AnyJobMayTakeAFolderWithoutSteps) {
  run({"faults=[{at: copy, version: 0, action: fail}]"}, 0);
  EXPECT_EQ(RunFolder(load()).history().fired_faults.size(), 1);
  inputs_[0].digest = "d2";
  EXPECT_EQ(run({"seed=1"}).status, 0);
  EXPECT_THAT(read("resolved.yaml"), HasSubstr("seed: 1"));
  EXPECT_THAT(RunFolder(load({"seed=1"})).history().fired_faults, IsEmpty());
}

TEST_F(Resume, EachFiringOfAFaultIsRemembered) {
  const Overrides faults{
      "faults=[&a {at: copy, version: 1, action: delay, delay: 33ms}, *a, {at: score, version: 2, action: "
      "drop}]"};
  run(faults, 0);
  run(faults, 3);
  EXPECT_EQ(RunFolder(load(faults)).history().fired_faults, load(faults).job.faults);
  EXPECT_EQ(events("fault").size(), 3);
}

TEST_F(Resume, AFinishedJobIsDoneAndLeftAlone) {
  run();
  fs::remove_all(folder_ / "checkpoints");
  const auto before = contents();
  EXPECT_EQ(run().text, "done already\n");
  EXPECT_EQ(contents(), before);
  inputs_[0].digest = "d2";
  expect_refused({}, HasSubstr("data.path: its content has changed"));
}

TEST_F(Resume, AFinishedModelIsNeverPassedOffAsThatOfOtherSettings) {
  run();
  expect_refused({"rollout.temperature=0.5"}, HasSubstr("has no step left that would use it"));
  EXPECT_EQ(run({"update.timeout=5s"}).text, "done already\n");
  EXPECT_EQ(run({"rollout.temperature=0.5", "schedule.steps=6"}).status, 0);
}

TEST_F(Resume, AFinishedJobSavesAMissingModelAgain) {
  run();
  fs::remove(folder_ / "model/weights");
  EXPECT_THAT(run().text, HasSubstr("resuming from the checkpoint of step 5"));
  EXPECT_EQ(read("model/weights"), "5");
  EXPECT_EQ(events("step").size(), 5);
}

TEST_F(Resume, MoreStepsGoOnAndTheShorterRunsModelIsNeverTakenForTheirs) {
  run();
  EXPECT_THAT(run({"schedule.steps=8"}, 7).text, HasSubstr("the earlier model is now in"));
  EXPECT_EQ(read("model-step-5/weights"), "5");
  const Outcome unsaved =
      run_script({"schedule.steps=8"}, [](auto&, Recorder& recorder) { recorder(core::End{}); });
  EXPECT_EQ(unsaved.status, 1);
  EXPECT_THAT(unsaved.text, HasSubstr("left without saving a model"));
  expect_refused(
      {}, HasSubstr("schedule.steps: is 5, but the run in " + folder_.string() + " has reached step 6"));
  EXPECT_EQ(run({"schedule.steps=8"}).status, 0);
  EXPECT_EQ(read("model/weights"), "8");
}

TEST_F(Resume, AKeyThatCannotBeHonouredIsRefusedWithBothValues) {
  run({}, 3);
  struct Case {
    const char* key;
    const char* now;
    const char* before;
  };
  for (const auto& [key, now, before] : {
           Case{"seed", "1", "0"},
           Case{"model.dtype", "float32", "bfloat16"},
           Case{"model.quantization_config", "null", "absent"},
           Case{"data.shuffle", "false", "true"},
           Case{"data.label_key", "null", "label"},
           Case{"rollout.prompts", "4", "16"},
           Case{"rollout.samples_per_prompt", "2", "8"},
           Case{"trainer.optimizer", "sgd", "adamw"},
           Case{"trainer.clip_range", "0.5", "0.2"},
           Case{"trainer.command", R"(["python"])", "null"},
           Case{"cluster.devices", "2", "1"},
           Case{"engine.parallel.expert_placement", "round_robin", "linear"},
       }) {
    expect_refused(
        {fmt::format("{}={}", key, now)},
        HasSubstr(fmt::format("{}: is {}, but the run in {} has {},", key, now, folder_.string(), before)));
  }
  expect_refused({"model.train_path=owner/name"}, HasSubstr("model.train_path: is owner/name"));
}

TEST_F(Resume, LimitsTheRewardAndTheNumberOfEnginesMayChange) {
  run({}, 3);
  const Overrides changed{"update.timeout=5s",
                          "update.on_failure=halt",
                          "schedule.checkpoint_every=1",
                          "reward.function=" + (root_ / "rewards.py:other").string(),
                          "faults=[{at: copy, version: 4, action: fail}]",
                          "cluster={devices: 3, placement: separate}"};
  EXPECT_THAT(RunFolder(load(changed)).changes(),
              testing::Contains(testing::FieldsAre("update.timeout", "60s", "5s", job::OnResume::honoured)));
  EXPECT_THAT(run(changed).text, AllOf(HasSubstr("resuming from"), HasSubstr("done: ")));
}

TEST_F(Resume, InputsAreKnownByTheirContentAndNotByTheirPath) {
  run({}, 3);
  inputs_[1].digest = "m2";
  expect_refused({},
                 AllOf(HasSubstr("model.path: its content has changed"), HasSubstr("m1"), HasSubstr("m2")));
  inputs_[1].digest = "m1";
  fs::rename(root_ / "prompts.jsonl", root_ / "moved.jsonl");
  fs::rename(folder_, root_ / "moved");
  folder_ = root_ / "moved";
  EXPECT_THAT(run({"data.path=" + (root_ / "moved.jsonl").string()}).text,
              AllOf(HasSubstr("resuming from"), HasSubstr("done: ")));
}

TEST_F(Resume, LeftoversGoAndTheCommittedCheckpointAndTheUsersCopiesStay) {
  run({}, 3);
  for (const char* name : {"baton-step-1", "baton-step-4", "baton-step-2.copy", "step-4"}) {
    write(folder_ / "checkpoints" / name / "file", "");
  }
  run_script({}, [&](auto&, Recorder& recorder) {
    EXPECT_THAT(checkpoints(), ElementsAre("baton-step-2", "baton-step-2.copy", "step-4"));
    write(folder_ / "checkpoints/baton-step-4/file", "");
    recorder(core::CheckpointBegun{Version{4}});
    EXPECT_TRUE(fs::is_empty(folder_ / "checkpoints/baton-step-4"));
    EXPECT_THROW(recorder(core::CheckpointBegun{Version{2}}), std::logic_error);
  });
  EXPECT_THAT(checkpoints(), ElementsAre("baton-step-2", "baton-step-2.copy", "step-4"));
  EXPECT_EQ(run().status, 0);
}

TEST_F(Resume, AJobThatNeverBeginsLeavesNoFolder) {
  {
    const RunFolder unused(load());
  }
  EXPECT_FALSE(fs::exists(folder_));
}

}  // namespace
}  // namespace baton::coordinator

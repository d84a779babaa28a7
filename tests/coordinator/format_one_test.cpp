#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include "coordinator/status.hpp"
#include "tests/coordinator/scripted_runs.hpp"

namespace baton::coordinator {
namespace {

/// The folder of a job that has run 2 steps of 2, as format 1 has it, with fewer rows and keys.
class FormatOne : public ScriptedRuns {
 protected:
  void SetUp() override {
    ScriptedRuns::SetUp();
    write(folder_ / "run.json", "{\"format\": 1}\n");
    write(folder_ / "resolved.yaml", fmt::format(R"(run_dir: {0}/run
seed: 0
model: {{path: {0}/tiny, train_path: null, dtype: bfloat16}}
data: {{path: {0}/prompts.jsonl, prompt_key: prompt, label_key: label, chat: false, shuffle: true}}
reward: {{function: "{0}/rewards.py:score", timeout: 30s}}
schedule: {{steps: 2, max_staleness: 0, checkpoint_every: null}}
cluster: {{launcher: local, devices: 1, placement: colocated, trainer_devices: null}}
update: {{on_failure: halt, timeout: 60s}}
faults: []
)",
                                                 root_.string()));
    write(folder_ / "events.jsonl", kSteps);
    write(folder_ / "metrics.jsonl",
          "{\"step\": 1, \"reward/mean\": 0.25}\n{\"step\": 2, \"reward/mean\": 0.5}\n");
  }

  void finish() const {
    write(folder_ / "events.jsonl",
          kSteps + R"({"t": 1700000003.000000, "event": "end", "status": "ok"})" + '\n');
    write(folder_ / "model/config.json", "{}");
  }

  const std::string kSteps =
      R"({"t": 1700000001.000000, "event": "step", "step": 1, "prompts": [4, 2], "versions": [0, 0]}
{"t": 1700000002.000000, "event": "step", "step": 2, "prompts": [1, 3], "versions": [1, 1]}
)";
};

TEST_F(FormatOne, AFinishedRunIsDoneAndNeverOverwritten) {
  finish();
  const auto before = contents();
  EXPECT_EQ(status_report(folder_, false), "done\nstep 2, no checkpoint");
  EXPECT_EQ(run({"schedule.steps=2"}).text, "done already\n");
  EXPECT_EQ(contents(), before);
  expect_refused({"schedule.steps=3"}, HasSubstr("format 1 has no checkpoint to go on from"));
  expect_refused({"schedule.steps=1"}, HasSubstr("has reached step 2"));
  expect_refused({"schedule.steps=2", "seed=1"}, HasSubstr("seed: is 1"));
  expect_refused({"schedule.steps=2", "model.path=owner/other"}, HasSubstr("model.path: is owner/other"));
  fs::remove_all(folder_ / "model");
  expect_refused({"schedule.steps=2"}, HasSubstr("its model is missing"));
}

TEST_F(FormatOne, AnUnfinishedRunIsMigratedAndStartsFromVersionZero) {
  EXPECT_THAT(status_report(folder_, false), AllOf(testing::StartsWith("unfinished"), HasSubstr("step 2")));
  expect_refused({"seed=1"}, HasSubstr("seed: is 1"));
  EXPECT_THAT(run({}, 3).text, HasSubstr("starting again from version 0"));
  EXPECT_EQ(read("run.json"), "{\"format\": 2}\n");
  EXPECT_THAT(read("events.jsonl"), testing::StartsWith(kSteps));
  EXPECT_THAT(run().text, HasSubstr("resuming from the checkpoint of step 2"));
}

TEST_F(FormatOne, ARunThatHoldsItsLockIsLeftAlone) {
  const File events(folder_ / "events.jsonl", O_WRONLY);
  ASSERT_EQ(::flock(events.descriptor(), LOCK_EX), 0);
  expect_refused({}, HasSubstr("another job is running"));
}

TEST_F(FormatOne, AModelThatNoRunMadeIsLeftAlone) {
  fs::remove_all(folder_);
  write(folder_ / "model/config.json", "{}");
  expect_refused({}, HasSubstr("but no run that can be resumed"));
}

}  // namespace
}  // namespace baton::coordinator

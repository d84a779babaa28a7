#include <gmock/gmock.h>

#include "coordinator/job/node.hpp"
#include "coordinator/job/schema.hpp"
#include "tests/job/job_folder.hpp"

namespace baton::job {
namespace {

using testing::HasSubstr;
using testing::StartsWith;
using Keys = JobFolder;

void gather_keys(const Key& section, const std::string& path, std::vector<std::string>& keys) {
  for (const Key& key : section.keys) {
    keys.push_back(join_key(path, key.name));
    if (key.type == Type::section) {
      gather_keys(key, join_key(path, key.name), keys);
    }
  }
}

TEST_F(Keys, AMistypedYamlKeyNeverHasNoEffect) {
  expect_lines_refused({
      {"trainer:\n  learning_rat: 1e-3",
       R"(6: trainer.learning_rat: unknown key "learning_rat". Did you mean learning_rate?)"},
      {"rollout:\n  learning_rate: 1e-3",
       "6: rollout.learning_rate: misplaced key. It belongs at trainer.learning_rate"},
      {"rollout:\n  prompts: 2\n  prompts: 4",
       "7: rollout.prompts: repeated key, first given on line 6. Keep one"},
      {"rollout:\n  prompts: many",
       R"(6: rollout.prompts: cannot be "many". Give a whole number from 1 to 65536)"},
  });

  std::vector<std::string> keys;
  gather_keys(schema(), "", keys);
  ASSERT_GT(keys.size(), 50);
  for (const std::string& key : keys) {
    const std::string name = key.substr(key.rfind('.') + 1);
    const std::string slip = std::string(key).insert(key.size() - 1, "x");
    EXPECT_THAT(refusal(kMinimal, {slip + "=1"}), HasSubstr("Did you mean " + name + "?"));
    EXPECT_THAT(refusal(kMinimal, {key + "=[[1]]"}), HasSubstr("cannot be a list")) << key;
  }
}

TEST_F(Keys, AnUnknownKeyGetsTheBestAdviceThereIs) {
  expect_lines_refused({
      {"Seed: 1", R"(5: Seed: unknown key "Seed". Did you mean seed?)"},
      {"engine: {knid: torch}", R"(5: engine.knid: unknown key "knid". Did you mean kind?)"},
      {"temprature: 1",
       R"(5: temprature: unknown key "temprature". Did you mean rollout.temperature or eval.temperature?)"},
      {"engine: {colour: red}", R"(5: engine.colour: unknown key "colour". The keys here are kind, python,)"},
      {"engine: {seed: 1}", "5: engine.seed: misplaced key. It belongs at seed (at the top level)"},
      {"timeout: 1s", "5: timeout: misplaced key. It belongs at reward.timeout or rollout.timeout or"},
      {"action: fail", "5: action: misplaced key. It belongs at faults[].action"},
      {"rollout: {prompts:4}", "5: rollout.prompts:4: unknown key. Write `key: value`"},
      {"engine.parallel.tp: 1",
       "5: engine.parallel.tp: dots join keys only before an override's `=`. Nest them: `engine: {parallel: "
       "{tp: ...}}`"},
      {"faults: [{at: copy, version: 1, action: fail, workr: 0}]", "5: faults[0].workr: unknown key"},
  });
}

TEST_F(Keys, ARepeatedKeyIsRefusedAtAnyDepth) {
  expect_lines_refused({{"schedule: {steps: 4}", "5: schedule: repeated key, first given on line 4"}});
  expect_overrides_refused({{"model.quantization_config={groups: [{bits: 4, 'bits': 8}]}",
                             "model.quantization_config.groups[0].bits: repeated key"}});
}

TEST_F(Keys, AValueOfTheWrongTypeIsRefused) {
  expect_lines_refused({
      {"seed: 1.5", R"(5: seed: cannot be "1.5". Give a whole number)"},
      {"seed: true", R"(5: seed: cannot be "true")"},
      {"seed: '1'", R"(5: seed: "1" is text, because of its quotes. Remove them)"},
      {"seed: 010", R"(5: seed: "010" is octal to some YAML readers)"},
      {"seed:\n\n\nrun_dir: a", "5: seed: cannot be empty or null"},
      {"run_dir: ''", R"(5: run_dir: cannot be "". Give a folder)"},
      {"update: {probe: 1}", R"(5: update.probe: cannot be "1". Give true or false)"},
      {"rollout: {temperature: nan}", R"(5: rollout.temperature: cannot be "nan")"},
      {"rollout:\n  temperature: 0,7", R"(6: rollout.temperature: cannot be "0,7")"},
      {"rollout: 4", R"(5: rollout: cannot be "4". Give `key: value` pairs)"},
      {"cluster: {offload: allways}", R"(5: cluster.offload: cannot be "allways". Did you mean always?)"},
      {"cluster: {device: tpu9}", R"(5: cluster.device: cannot be "tpu9". Give one of auto, cpu, cuda)"},
      {"trainer: {command: python a.py}",
       R"(5: trainer.command: cannot be "python a.py". Give a list of words)"},
      {"trainer: {command: []}", "5: trainer.command: cannot be an empty list"},
      {"trainer: {command: [echo, null]}", "5: trainer.command: word 2 cannot be empty or null"},
      {"faults: {at: copy}", "5: faults: cannot be a mapping. Give a list"},
  });
  expect_overrides_refused({
      {"model.quantization_config=fp8",
       R"(model.quantization_config: cannot be "fp8". Give a mapping or null)"},
      {"model.quantization_config={order: None}", "model.quantization_config.order: None is text in YAML"},
      {"data.label_key=None", "data.label_key: None is text in YAML. Write null"},
  });
}

TEST_F(Keys, AValueOutOfRangeIsRefusedAndItsBoundIsNot) {
  expect_overrides_refused({
      {"schedule.steps=0", R"(schedule.steps: "0" is out of range. Give a whole number from 1 to 10000000)"},
      {"seed=-1", R"(seed: "-1" is out of range)"},
      {"seed=9223372036854775808",
       R"(seed: cannot be "9223372036854775808". Give a whole number from 0 to 2^63 - 1)"},
      {"rollout.prompts=4294967297", R"(rollout.prompts: "4294967297" is out of range)"},
      {"rollout.temperature=0", R"(rollout.temperature: "0" is out of range. Give a number above 0)"},
      {"rollout.top_p=1.01", R"(rollout.top_p: "1.01" is out of range. Give a number from above 0 to 1)"},
      {"trainer.beta2=1", R"(trainer.beta2: "1" is out of range. Give a number from 0 to below 1)"},
      {"trainer.learning_rate=-1e-6", R"(trainer.learning_rate: "-1e-6" is out of range)"},
      {"update.timeout=0s", R"(update.timeout: "0s" is out of range. Give a duration from 1ms to 720h)"},
      {"update.timeout=1e300h", R"(update.timeout: "1e300h" is out of range)"},
      {"update.bucket_size=4KB",
       R"(update.bucket_size: "4KB" is out of range. Give a size from 4KiB to 1024TiB)"},
  });
  const Job job =
      load(kMinimal, {"seed=9223372036854775807", "rollout.top_p=1", "update.bucket_size=4KiB"}).job;
  EXPECT_EQ(job.seed, 9223372036854775807U);
  EXPECT_EQ(given(load(kMinimal, {"trainer.learning_rate=0"}), "/trainer/learning_rate"), 0.0);
  EXPECT_EQ(job.update.bucket_size, 4096);
}

TEST_F(Keys, ProductsOfCountsFitAnInt) {
  const auto largest = [](const char* section, const char* name) {
    return schema().find(section)->find(name)->range.max;
  };
  constexpr double kLargestInt = std::numeric_limits<int>::max();
  EXPECT_LE(largest("rollout", "prompts") * largest("rollout", "samples_per_prompt"), kLargestInt);
  EXPECT_LE(largest("trainer", "micro_batch_size") * largest("trainer", "accumulation"), kLargestInt);
}

TEST_F(Keys, DurationsAndSizesNeedAUnit) {
  expect_overrides_refused({
      {"update.timeout=60",
       R"(update.timeout: "60" has no unit. Write a number and one of ms, s, m, h, as in 30s)"},
      {"update.timeout=1m30s", R"(update.timeout: "1m30s" is not a number with a known unit)"},
      {"update.timeout=s", R"(update.timeout: "s" is not a number with a known unit)"},
      {"cluster.memory=4096", R"(cluster.memory: "4096" has no unit)"},
      {"cluster.memory=4G", R"(cluster.memory: "4G" is not a number with a known unit)"},
  });
  for (const auto& [text, milliseconds] :
       {std::pair{"500ms", 500}, {"1.5m", 90'000}, {"2h", 7'200'000}, {"1.001 s", 1001}}) {
    EXPECT_EQ(load(kMinimal, {std::string("update.timeout=") + text}).job.update.timeout.count(),
              milliseconds);
  }
  EXPECT_EQ(load(kMinimal, {"cluster.memory=4GB"}).job.cluster.memory, 4'000'000'000U);
  EXPECT_EQ(load(kMinimal, {"cluster.memory=1.5GiB"}).job.cluster.memory, 1'610'612'736U);
}

TEST_F(Keys, SeparateDevicesAreSplitInHalfUnlessTheJobSaysOtherwise) {
  const std::string five = "cluster={devices: 5, placement: separate}";
  EXPECT_EQ(load(kMinimal, {five}).job.cluster.trainer_devices, 2);
  EXPECT_EQ(load(kMinimal, {five, "cluster.trainer_devices=4"}).job.cluster.trainer_devices, 4);
  expect_overrides_refused({
      {"cluster.placement=separate", "cluster.placement: separate needs at least 2 devices"},
      {"cluster.trainer_devices=1", "cluster.trainer_devices: has no effect"},
      {"cluster={devices: 2, placement: separate, trainer_devices: 2}",
       "cluster.trainer_devices: leaves no device"},
      {"cluster={device: cpu, devices_per_gpu: 2}", "cluster.devices_per_gpu: has no effect"},
  });
}

TEST_F(Keys, AllProblemsAreReportedAtOnce) {
  EXPECT_EQ(
      refusal("model: {path: tiny}\nseed: x\nupdate:\n  probe: no\n  probe_tolerance: 1\nschedule:\n",
              {"sed=1"}),
      "sed=1: sed: unknown key \"sed\". Did you mean seed?\n"
      "jobs/job.yaml:2: seed: cannot be \"x\". Give a whole number from 0 to 2^63 - 1\n"
      "jobs/job.yaml:1: data.path: missing. Add the key, and give a file, a folder or a hub id\n"
      "jobs/job.yaml:6: schedule.steps: missing. Add the key, and give a whole number from 1 to 10000000\n"
      "jobs/job.yaml: reward.function: missing. Add the key, and give a file and a name, as in "
      "`rewards.py:score`\n"
      "jobs/job.yaml:5: update.probe_tolerance: has no effect while update.probe (jobs/job.yaml:4) is false. "
      "Remove one of the two");
}

TEST_F(Keys, AFloodOfProblemsIsCutShort) {
  std::string text = kMinimal;
  for (int i = 0; i < 1000; ++i) {
    text += fmt::format("key{}: 1\n", i);
  }
  const std::string message = refusal(text);
  EXPECT_THAT(message, StartsWith("jobs/job.yaml:5: key0: unknown key"));
  EXPECT_EQ(std::ranges::count(message, '\n'), 50);
}

}  // namespace
}  // namespace baton::job

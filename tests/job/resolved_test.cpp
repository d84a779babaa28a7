#include <gmock/gmock.h>

#include <boost/json/parse.hpp>

#include "tests/job/job_folder.hpp"

namespace baton::job {
namespace {

namespace json = boost::json;
using namespace std::chrono_literals;
using testing::HasSubstr;
using Resolution = JobFolder;

/// No two values of one type in a section are equal, and none is its default.
const std::string kFull = R"(
run_dir: out
seed: 7
model: {path: owner/name, train_path: owner/wide, dtype: float32, quantization_config: {bits: 4}}
data: {path: prompts.jsonl, prompt_key: question, label_key: null, chat: true, shuffle: false}
reward: {function: rewards.py:score, timeout: 500ms}
rollout: {prompts: 2, samples_per_prompt: 3, max_new_tokens: 4, temperature: 0.6, top_p: 0.9, timeout: 1.5m,
          oversample: 11, filter: equal_rewards, max_filtered: 12, when_too_few: stop, save_samples: false,
          function: rewards.py:play}
eval: {sets: [{name: a, path: prompts.jsonl}, {name: b, path: "owner/set@[:9]", label_key: null}], every: 3,
       samples_per_prompt: 4, temperature: 0.2, pass_reward: 0.5}
schedule: {steps: 5, checkpoint_every: 2, max_staleness: 6}
cluster: {devices: 2, device: cpu, offload: always, memory: 512MiB, startup_timeout: 2h}
trainer: {timeout: 3s, logprob_alarm: 0.5, learning_rate: 3e-4, beta1: 0.8, beta2: 0.95, epsilon: 1e-5,
          weight_decay: 0.01, max_grad_norm: 2, clip_range: 0.3, micro_batch_size: 6, accumulation: 9,
          activation_checkpointing: true, kl_coefficient: 0.04, reference_model: tiny, sharding: fsdp2}
engine: {moe_layout: transposed, max_batch: 10, parallel: {ep: 2, expert_placement: round_robin}}
update: {timeout: 4s, digest: false, probe_tolerance: 0.25, bucket_size: 8KiB}
recovery: {update_retries: 0, max_restarts: 7, min_engines: 1}
faults: [{at: wake, role: engine, worker: 1, version: 5, action: delay, delay: 200ms}]
)";

TEST_F(Resolution, EveryKeyReachesItsField) {
  const Job job = load(kFull).job;
  EXPECT_EQ(job.seed, 7);
  EXPECT_EQ(job.model.dtype, "float32");
  EXPECT_EQ(given(load(kFull), "/model"), json::parse(R"({"path": "owner/name", "train_path": "owner/wide",
      "dtype": "float32", "quantization_config": {"bits": 4}})"));
  EXPECT_EQ(job.reward.timeout, 500ms);
  EXPECT_THAT(job.rollout, testing::FieldsAre(2, 3, 4, 0.6, 0.9, 90s, testing::Eq(std::nullopt), 11,
                                              testing::Optional(testing::FieldsAre(12, true)), true, false));
  EXPECT_THAT(job.schedule, testing::FieldsAre(5, 2, 6));
  EXPECT_THAT(job.eval, testing::FieldsAre(testing::ElementsAre("a", "b"), 3, 4, 0.2, 0.5));
  EXPECT_THAT(job.cluster, testing::FieldsAre(2, 1, std::nullopt, DeviceKind::cpu, Offload::always,
                                              512U << 20U, 2h, Launcher::local, 0, std::nullopt, std::nullopt,
                                              testing::_, Transport::automatic));
  EXPECT_TRUE(job.trainer.command.empty());
  EXPECT_EQ(job.trainer.timeout, 3s);
  EXPECT_EQ(job.trainer.logprob_alarm, 0.5);
  EXPECT_THAT(job.trainer.grpo, testing::FieldsAre("fsdp2", "adamw", 0.04));
  EXPECT_THAT(job.engine,
              testing::FieldsAre("transposed", 10, HasSubstr(R"("ep":2)"), testing::Eq(std::nullopt)));
  EXPECT_THAT(job.update, testing::FieldsAre(4s, false, true, 0.25, 8192, false));
  EXPECT_THAT(job.recovery, testing::Optional(testing::FieldsAre(0, 7, 1)));
  ASSERT_EQ(job.faults.size(), 1);
  EXPECT_THAT(job.faults[0],
              testing::FieldsAre(protocol::Phase::wake, 1, protocol::Version{5}, protocol::FaultAction::delay,
                                 0.2, protocol::PeerRole::engine));
  EXPECT_EQ(load(kMinimal, {"cluster.device=cuda"}).job.cluster.device, DeviceKind::cuda);
  EXPECT_THAT(
      load(kMinimal).job.cluster,
      testing::FieldsAre(1, 1, std::nullopt, DeviceKind::automatic, Offload::automatic, std::nullopt, 10min,
                         Launcher::local, 0, std::nullopt, std::nullopt, testing::_, Transport::automatic));
}

TEST_F(Resolution, AJobThatWasResolvedForFormatOneStillLoads) {
  const Job job = load(kMinimal, {"update.on_failure=halt", "schedule.checkpoint_every=null"}).job;
  EXPECT_FALSE(job.recovery);
  EXPECT_EQ(job.schedule.checkpoint_every, job.schedule.steps);
}

TEST_F(Resolution, PythonGetsDefaultsSecondsBytesAndNulls) {
  const json::value job = json::parse(load(kMinimal, {"update.bucket_size=1MiB"}).json);
  EXPECT_EQ(job.at("update"), json::parse(R"({"mode": "in_place", "on_failure": "retry", "timeout": 60.0,
      "digest": true, "probe": true, "probe_tolerance": null, "bucket_size": 1048576})"));
  EXPECT_EQ(job.at("trainer"), json::parse(R"({"command": null, "working_directory": null, "timeout": 1800.0,
      "logprob_alarm": 0.1, "sharding": "replicated",
      "optimizer": "adamw", "learning_rate": 1e-6, "beta1": 0.9, "beta2": 0.999,
      "epsilon": 1e-8, "weight_decay": 0.0, "max_grad_norm": 1.0, "clip_range": 0.2, "micro_batch_size": null,
      "accumulation": null, "activation_checkpointing": false, "kl_coefficient": 0.0, "reference_model": null})"));
  EXPECT_EQ(job.at("faults"), json::array());
  EXPECT_TRUE(job.at("model").at("train_path").is_null());
}

TEST_F(Resolution, ACommandLeavesOutTheBuiltInTrainersKeys) {
  const json::value job = json::parse(load(kMinimal, {"trainer={command: [a], working_directory: /}"}).json);
  EXPECT_EQ(job.at("trainer"), json::parse(R"({"command": ["a"], "working_directory": "/", "timeout": 1800.0,
      "logprob_alarm": 0.1})"));
}

TEST_F(Resolution, KeysThatOnlyPythonReadsReachIt) {
  const LoadedJob loaded = load(kFull);
  const json::value expected = json::parse(R"({
      "/data/prompt_key": "question", "/data/label_key": null, "/data/chat": true, "/data/shuffle": false,
      "/trainer/learning_rate": 3e-4, "/trainer/beta1": 0.8, "/trainer/beta2": 0.95, "/trainer/epsilon": 1e-5,
      "/trainer/weight_decay": 0.01, "/trainer/max_grad_norm": 2.0, "/trainer/clip_range": 0.3,
      "/trainer/micro_batch_size": 6, "/trainer/accumulation": 9, "/trainer/activation_checkpointing": true})");
  for (const auto& [pointer, value] : expected.as_object()) {
    EXPECT_EQ(given(loaded, pointer), value) << pointer;
  }
  EXPECT_EQ(given_text(loaded, "/data/path"), root_ / "jobs/prompts.jsonl");
  EXPECT_EQ(given_text(loaded, "/trainer/reference_model"), root_ / "jobs/tiny");
}

TEST_F(Resolution, AbsentNullAndEmptyQuantizationStayApart) {
  const LoadedJob absent = load(kMinimal);
  EXPECT_THAT(absent.json + absent.yaml, testing::Not(HasSubstr("quantization_config")));
  for (const std::string value : {"null", "{}"}) {
    EXPECT_THAT(load(kMinimal, {"model.quantization_config=" + value}).json,
                HasSubstr(R"("quantization_config":)" + value));
  }
}

TEST_F(Resolution, QuantizationValuesKeepTheirTypes) {
  const LoadedJob loaded =
      load(kMinimal, {"model.quantization_config={a.b: [4, '4', 0.5, True, 'no', ~, 're:.*', e4m3]}"});
  EXPECT_EQ(given(loaded, "/model/quantization_config"),
            json::parse(R"({"a.b": [4, "4", 0.5, true, "no", null, "re:.*", "e4m3"]})"));
}

TEST_F(Resolution, TheYamlKeepsUnits) {
  const std::string yaml = load(kFull).yaml;
  EXPECT_THAT(yaml, HasSubstr("\n  timeout: 1.5m\n"));
  EXPECT_THAT(yaml, HasSubstr("\n  memory: 512MiB\n"));
}

TEST_F(Resolution, TheYamlLoadsAsTheSameJobFromAnotherFolder) {
  const std::string awkward =
      R"(['a b', '', '-', '---', 'null', '~', 'None', 'yes', '010', '1e3', 'a: b', '#', '*',
      "é\t\n\\\"\u00a0\u0085\u2028😀", ' x '])";
  const std::vector<std::pair<std::string, Overrides>> jobs = {
      {kMinimal, {}},
      {kFull, {}},
      {kFull, {"reward={functions: [{function: jobs/rewards.py:a, weight: -1}], options: {b: '1'}}"}},
      {kMinimal, {"update.on_failure=halt"}},
      {kMinimal, {"faults=[{at: score, version: 1, action: fail}, {at: train, version: 1, action: fail}]"}},
      {kMinimal,
       {"trainer.optimizer=sgd", "data.label_key='null'", "data.prompt_key=1", "run_dir='é #1: a'"}},
      {kMinimal + "trainer: {command: [python, loop.py]}", {}},
      {kFull, {"trainer.command=" + awkward}},
      {kMinimal, {"engine.kind=vllm"}},
      {kMinimal,
       {"engine={kind: vllm, url: 'http://[::1]:8000', parallel: {tp: 2, ep: 2}}", "cluster.devices=2"}},
      {kMinimal,
       {"engine={kind: sglang, python: jobs/rewards.py, transport: disk, kv_cache: 1.5GiB, parallel: {tp: 4, "
        "ep: 2}}",
        "cluster.devices=4", "engine.options={x-a: true, x.b: '1', xc: [1.0, x], xd: {e: null}}"}},
      {kMinimal, {"model.quantization_config=null"}},
      {kMinimal, {"model.quantization_config={}"}},
      {kMinimal,
       {"model.quantization_config={'<<': [[], {}, 1.0, 1e20, -1, [null]], '': 1, 'null': " + awkward + "}"}},
  };
  for (const auto& [text, overrides] : jobs) {
    const LoadedJob first = load(text, overrides);
    write("elsewhere/resolved.yaml", first.yaml);
    const LoadedJob second = load_job("elsewhere/resolved.yaml", {});
    EXPECT_EQ(second.json, first.json);
    EXPECT_EQ(second.yaml, first.yaml);
  }
}

}  // namespace
}  // namespace baton::job

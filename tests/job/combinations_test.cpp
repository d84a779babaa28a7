#include <fmt/core.h>

#include <map>
#include <set>

#include "tests/job/job_folder.hpp"

namespace baton::job {
namespace {

using Combinations = JobFolder;

TEST_F(Combinations, ASettingThatNothingWouldReadIsRefused) {
  expect_lines_refused({
      {"trainer:\n  command: [python]\n  learning_rate: 1e-6",
       "7: trainer.learning_rate: is for the built-in trainer, which trainer.command (jobs/job.yaml:6) "
       "replaces"},
      {"trainer: {command: [python], beta1: 0.9}", "5: trainer.beta1: is for the built-in trainer"},
      {"trainer: {command: [python], sharding: fsdp2}", "5: trainer.sharding: is for the built-in trainer"},
      {"trainer: {optimizer: sgd, beta1: 0.9}", "5: trainer.beta1: is for adamw"},
      {"trainer: {optimizer: sgd, beta2: 0.9}", "5: trainer.beta2: is for adamw"},
      {"trainer: {optimizer: sgd, epsilon: 0.1}", "5: trainer.epsilon: is for adamw"},
      {"trainer: {working_directory: .}",
       "5: trainer.working_directory: has no effect without trainer.command"},
      {"trainer: {accumulation: 2}", "5: trainer.accumulation: counts micro-batches"},
      {"trainer: {reference_model: tiny}",
       "5: trainer.reference_model: has no effect while trainer.kl_coefficient (by default) is 0"},
      {"update: {mode: shadow}", "5: update.mode: shadow has no effect while schedule.max_staleness"},
      {"update: {probe: false, probe_tolerance: 1}", "5: update.probe_tolerance: has no effect"},
  });
}

TEST_F(Combinations, TheBlockedLayoutNeedsBfloat16) {
  EXPECT_EQ(refusal(kMinimal + "engine: {moe_layout: blocked}", {"model.dtype=float32"}),
            "jobs/job.yaml:5: engine.moe_layout: blocked needs bfloat16, but model.dtype "
            "(model.dtype=float32) is float32. Use transposed, or bfloat16");
  EXPECT_EQ(refusal(kMinimal + "engine: {moe_layout: transposed}", {"model.dtype=float32"}), "accepted");
}

TEST_F(Combinations, OnlyTheBuiltInTrainerNeedsTwoSamples) {
  expect_overrides_refused(
      {{"rollout.samples_per_prompt=1", "rollout.samples_per_prompt: the built-in trainer"}});
  EXPECT_EQ(refusal(kMinimal, {"rollout.samples_per_prompt=1", "trainer.command=[python]"}), "accepted");
}

TEST_F(Combinations, ARefusedValueCausesNoSecondProblem) {
  expect_lines_refused({
      {"trainer: {kl_coefficient: x, reference_model: tiny}", "5: trainer.kl_coefficient: cannot be"},
      {"trainer: {micro_batch_size: 0, accumulation: 2}",
       "5: trainer.micro_batch_size: \"0\" is out of range"},
      {"cluster: {devices: x}\nfaults: [{at: copy, worker: 1, version: 1, action: fail}]",
       "5: cluster.devices"},
      {"faults: [{at: cpy, version: 1, action: drop}]",
       "5: faults[0].at: cannot be \"cpy\". Did you mean copy?"},
      {"faults: [copy]", "5: faults[0]: cannot be \"copy\""},
  });
}

TEST_F(Combinations, AFaultThatCouldNeverFireIsRefused) {
  expect_lines_refused({
      {"faults: [{at: copy, worker: 1, version: 1, action: fail}]",
       "5: faults[0].worker: there is no worker 1"},
      {"faults: [{at: copy, version: 4, action: fail}]", "5: faults[0].version: 4 is never reached"},
      {"faults: [{at: copy, action: fail}]", "5: faults[0].version: missing"},
      {"faults: [{at: copy, version: 3, action: delay}]", "5: faults[0].delay: missing"},
      {"faults: [{at: copy, version: 0, action: hang, delay: 1s}]", "5: faults[0].delay: has no effect"},
      {"faults: [{at: checkpoint, version: 2, action: fail}]", "5: faults[0].version: 2 has no checkpoint"},
      {"faults: [{at: score, worker: 0, version: 1, action: fail}]",
       "5: faults[0].worker: the task process is on no device"},
      {"faults: [{at: copy, role: task, worker: 0, version: 1, action: crash}]",
       "5: faults[0].worker: the task process is on no device"},
  });
  for (const std::string_view at : {"take_prompts", "generate", "score", "train", "checkpoint"}) {
    expect_overrides_refused({{fmt::format("faults=[{{at: {}, version: 0, action: crash}}]", at),
                               "faults[0].version: version 0 is the starting weights"}});
  }
  EXPECT_EQ(refusal(kMinimal,
                    {"faults=[{at: checkpoint, version: 2, action: fail}]", "schedule.checkpoint_every=2"}),
            "accepted");
}

TEST_F(Combinations, OnlyARoleThatWorksInAPhaseCanFailCorruptOrDrop) {
  const std::set<std::string> of_an_engine{
      "pause", "flush", "restore", "copy", "finalize", "verify", "continue_generation",
      "sleep", "wake",  "generate"};
  const std::map<std::string, std::set<std::string>> work{
      {"worker", of_an_engine},
      {"engine", of_an_engine},
      {"trainer", {"train", "checkpoint", "sleep", "wake", "copy"}},
      {"task", {"take_prompts", "score"}}};
  std::set<std::string> phases = of_an_engine;
  phases.insert({"take_prompts", "score", "train", "checkpoint"});
  for (const auto& [role, its_phases] : work) {
    for (const std::string& at : phases) {
      for (const std::string_view action : {"fail", "crash", "hang", "corrupt", "drop", "delay"}) {
        const std::string faults =
            fmt::format("faults=[{{at: {}, role: {}, version: 3, action: {}, delay: {}}}]", at, role, action,
                        action == "delay" ? "1s" : "null");
        if (action == "crash" || action == "hang" || action == "delay" || its_phases.contains(at)) {
          const protocol::Fault fault = load(kMinimal, {faults}).job.faults.at(0);
          EXPECT_EQ(protocol::name_of(fault.at), at);
          EXPECT_EQ(protocol::name_of(fault.victim()), role);
          EXPECT_EQ(protocol::name_of(fault.action), action);
        } else {
          expect_overrides_refused({{faults, fmt::format("faults[0].action: {} cannot happen to the {} at {}",
                                                         action, role, at)}});
        }
      }
    }
  }
}

TEST_F(Combinations, AFaultsVictimFollowsFromItsPhase) {
  using enum protocol::PeerRole;
  const Job job = load(kMinimal + R"(cluster: {devices: 3, placement: separate}
faults:
  - &first {at: take_prompts, version: 3, action: crash}
  - {<<: *first, at: score}
  - {<<: *first, at: train}
  - {<<: *first, at: checkpoint}
  - {<<: *first, at: generate}
  - {<<: *first, role: trainer}
  - *first)")
                      .job;
  std::vector<std::pair<protocol::PeerRole, int>> victims;
  victims.reserve(job.faults.size());
  for (const protocol::Fault& fault : job.faults) {
    victims.emplace_back(fault.victim(), fault.worker);
  }
  EXPECT_EQ(victims,
            (decltype(victims){
                {task, 0}, {task, 0}, {trainer, 2}, {trainer, 2}, {worker, 0}, {trainer, 2}, {task, 0}}));
}

TEST_F(Combinations, RecoveryNeedsRetryAndEnoughEngines) {
  expect_lines_refused({
      {"update: {on_failure: halt}\nrecovery: {max_restarts: 3}",
       "6: recovery.max_restarts: has no effect while update.on_failure (jobs/job.yaml:5) is halt"},
      {"recovery: {min_engines: 2}",
       "5: recovery.min_engines: is more than the job's number of engines, which is 1"},
      {"recovery: {min_engines: 3}\ncluster: {devices: 8, placement: separate}\nengine: {parallel: {ep: 2}}",
       "5: recovery.min_engines: is more than the job's number of engines, which is 2"},
  });
  EXPECT_EQ(refusal(kMinimal, {"recovery.min_engines=2", "cluster.devices=2"}), "accepted");
}

}  // namespace
}  // namespace baton::job

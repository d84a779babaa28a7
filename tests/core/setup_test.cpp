#include "coordinator/core/setup.hpp"

#include <gmock/gmock.h>

#include <boost/algorithm/string/replace.hpp>

#include "tests/core/models.hpp"

namespace baton::core {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Optional;
using Overrides = std::vector<std::string>;

constexpr std::uint64_t kKiB = 1024;
constexpr std::uint64_t kMiB = kKiB * kKiB;
constexpr std::uint64_t kGiB = kMiB * kKiB;
/// 32 matrices of 128 x 128, of which the experts have 24.
constexpr std::uint64_t kModelBytes = kMiB;
constexpr std::string_view kInt4 = R"({"kind": "int", "bits": 4, "group_size": 128, "symmetric": true})";

/// The quickstart's job, on a made-up machine and model.
class Resolving : public testing::Test {
 protected:
  static job::LoadedJob load(Overrides overrides, job::Purpose purpose) {
    overrides.insert(overrides.begin(), {"engine.moe_layout=auto", "cluster={offload: always}"});
    return job::load_job("configs/quickstart.yaml", overrides, purpose);
  }

  core::Setup resolve(const Overrides& overrides) const {
    return make_setup(load(overrides, job::Purpose::run), prepared, machine);
  }

  Plan plan(const Overrides& overrides) const {
    return make_plan(
        load(overrides, job::Purpose::plan),
        {prepared.manifest, prepared.quantization_config, prepared.kv_bytes_per_token, prepared.gpu_memory},
        prepared.longest_prompt, machine);
  }

  Footprint footprint(const Overrides& overrides, int device = 0) const {
    return resolve(overrides).memory.footprint_on(device);
  }

  std::vector<std::string> devices(const Overrides& overrides) const {
    const core::Setup setup = resolve(overrides);
    std::vector<std::string> names(setup.placement.devices);
    std::ranges::generate(names, [&, device = 0]() mutable { return start_for(setup, device++).device; });
    return names;
  }

  protocol::Server server(const Overrides& overrides) const {
    return resolve(overrides).start.server.value();
  }

  std::string refusal(const Overrides& overrides) const {
    try {
      resolve(overrides);
    } catch (const job::BadInput& error) {
      return error.what();
    }
    return "accepted";
  }

  void quantize_experts() {
    prepared.manifest = {small_manifest(true, kInt4)};
    prepared.quantization_config = {R"({"quant_method": "compressed-tensors"})"};
  }

  protocol::Prepared prepared{.model_folder = "/served",
                              .manifest = {small_manifest()},
                              .longest_prompt = 4,
                              .kv_bytes_per_token = 1024};
  Machine machine{
      .cores = 8, .memory = 16 * kGiB, .built_with_cuda = true, .python = "/python", .sockets = "/sockets"};
};

TEST_F(Resolving, AutoOffloadsOnlyWhenEverythingDoesNotFitAtOnce) {
  const MemoryPlan roomy = resolve({"cluster.offload=auto"}).memory;
  EXPECT_FALSE(roomy.offload);
  const std::uint64_t everything = roomy.footprint_on(0).of(roomy.groups[0].holdings);
  EXPECT_FALSE(
      resolve({"cluster.offload=auto", fmt::format("cluster.memory={}B", everything)}).memory.offload);
  EXPECT_TRUE(
      resolve({"cluster.offload=auto", fmt::format("cluster.memory={}B", everything - 1)}).memory.offload);
  EXPECT_TRUE(resolve({"cluster.offload=always"}).memory.offload);
}

TEST_F(Resolving, AnImpossibleBudgetIsRefusedWithEachOwnersShare) {
  EXPECT_THAT(refusal({"cluster.memory=1MiB"}),
              AllOf(HasSubstr("cluster.memory: even taking turns"), HasSubstr("staging 4.0 MiB"),
                    HasSubstr("trainer_weights 2.0 MiB"), HasSubstr("its budget is 1.0 MiB")));
}

TEST_F(Resolving, APlansShortfallIsExactlyWhatARunLacks) {
  for (const std::string cluster :
       {"cluster={devices: 4}", "cluster={devices: 6, placement: separate, trainer_devices: 2}"}) {
    const auto with_budget = [&](std::uint64_t bytes) {
      return Overrides{cluster, "engine.parallel.ep=4", fmt::format("cluster.memory={}B", bytes)};
    };
    const MemoryPlan memory = plan(with_budget(1)).memory;
    const std::uint64_t shortfall =
        std::max(memory.shortfall(memory.groups.front()), memory.shortfall(memory.groups.back()));
    EXPECT_EQ(refusal(with_budget(1 + shortfall)), "accepted");
    EXPECT_THAT(refusal(with_budget(shortfall)), HasSubstr("even taking turns"));
  }
}

TEST_F(Resolving, AutoTakesGpusWhereThereAreSome) {
  EXPECT_THAT(devices({"cluster.devices=2"}), ElementsAre("cpu", "cpu"));
  prepared.gpu_memory = {80 * kGiB, 40 * kGiB};
  EXPECT_THAT(devices({"cluster.devices=2"}), ElementsAre("cuda:0", "cuda:1"));
  const Overrides shared{"cluster.devices=3", "cluster.devices_per_gpu=2"};
  EXPECT_THAT(devices(shared), ElementsAre("cuda:0", "cuda:0", "cuda:1"));
  EXPECT_EQ(resolve(shared).memory.budget, 16 * kGiB);
}

TEST_F(Resolving, MissingGpusAreRefusedWithTheCause) {
  EXPECT_THAT(refusal({"cluster.device=cuda"}), HasSubstr("no GPU is visible"));
  prepared.gpu_memory = {kGiB};
  EXPECT_THAT(refusal({"cluster.devices=2"}),
              HasSubstr("needs 2 GPUs and sees 1. Check CUDA_VISIBLE_DEVICES"));
  machine.built_with_cuda = false;
  EXPECT_THAT(refusal({"cluster.device=cuda"}), HasSubstr("Install the CUDA toolkit"));
  EXPECT_THAT(devices({}), ElementsAre("cpu"));
  EXPECT_THAT(resolve({}).summary, Contains(HasSubstr("the GPUs are not used")));
}

TEST_F(Resolving, APlanNeedsNoGpusAndSaysWhereItsBudgetComesFrom) {
  const Overrides large{"cluster.device=cuda", "engine.parallel.ranks=64"};
  EXPECT_EQ(plan(large).hardware.budget_source, "80% of this machine's host memory, shared by 64 devices");
  prepared.gpu_memory = {80 * kGiB};
  EXPECT_EQ(plan(large).memory.budget, 64 * kGiB);
  EXPECT_EQ(plan({"cluster.memory=1GiB"}).hardware.budget_source, "cluster.memory");
}

TEST_F(Resolving, AFaultThatCouldNeverFireIsRefused) {
  for (const Overrides& overrides : {
           Overrides{"faults=[{at: restore, version: 1, action: fail}]"},
           Overrides{"faults=[{at: sleep, version: 0, action: fail}]"},
           Overrides{"faults=[{at: wake, version: 1, action: fail}]", "cluster.offload=auto"},
           Overrides{"faults=[{at: copy, version: 1, worker: 1, action: fail}]",
                     "cluster={devices: 2, placement: separate}"},
           Overrides{"faults=[{at: wake, version: 0, role: trainer, action: fail}]"},
       }) {
    EXPECT_THAT(refusal(overrides), HasSubstr("faults[0].at: this fault would never fire")) << overrides[0];
  }
}

TEST_F(Resolving, AServiceTakesOnlyTheFaultsThatItFires) {
  const auto serve = [&](const std::string& fault) {
    return make_setup(load({"faults=[{" + fault + "}]"}, job::Purpose::serve), prepared, machine);
  };
  for (const char* fault : {"at: sleep, version: 0, action: fail", "at: finalize, version: 999, action: drop",
                            "at: generate, version: 1, role: engine, action: crash"}) {
    EXPECT_NO_THROW(serve(fault)) << fault;
  }
  for (const char* fault :
       {"at: train, version: 1, action: crash", "at: score, version: 1, action: fail",
        "at: pause, version: 1, action: drop", "at: copy, version: 1, role: trainer, action: hang",
        "at: generate, version: 1, action: delay, delay: 1s"}) {
    EXPECT_THROW(serve(fault), job::BadInput) << fault;
  }
}

TEST_F(Resolving, AServicesServerCanSleepAndHasRoomForItsPrompts) {
  const Overrides overrides{"engine.kind=vllm", "rollout.max_prompt_tokens=100"};
  const protocol::Start start = make_setup(load(overrides, job::Purpose::serve), prepared, machine).start;
  EXPECT_TRUE(start.server.value().sleeps);
  EXPECT_EQ(start.server->context, 104);
  EXPECT_THAT(start.trainer_command, IsEmpty());
}

TEST_F(Resolving, AFaultNeedsItsVictimOnTheDevice) {
  const auto apart = [](std::string_view fault) {
    return Overrides{"faults=[{version: 1, " + std::string(fault) + "}]",
                     "cluster={devices: 2, placement: separate}"};
  };
  for (const auto& [fault, reason] : {
           std::pair{"at: copy, role: engine, worker: 1, action: crash", "and no engine"},
           std::pair{"at: train, worker: 0, action: crash", "and no trainer rank"},
           std::pair{"at: generate, worker: 1, action: drop", "needs a device with an engine"},
           std::pair{"at: copy, role: trainer, action: corrupt", "needs a device with an engine"},
       }) {
    EXPECT_THAT(refusal(apart(fault)), HasSubstr(reason)) << fault;
  }
  for (const char* fault : {"at: copy, worker: 1, action: crash", "at: generate, worker: 1, action: hang",
                            "at: copy, role: trainer, action: crash", "at: train, action: fail"}) {
    EXPECT_NO_THROW(resolve(apart(fault))) << fault;
  }
}

TEST_F(Resolving, TheRanksOfAnEngineShareARendezvousWithNoOneElse) {
  EXPECT_FALSE(start_for(resolve({"cluster.devices=2"}), 1).engine_rank);
  const core::Setup setup = resolve({"cluster.devices=4", "engine.parallel.ep=2"});
  const auto place = [&](int device) { return start_for(setup, device).engine_rank.value(); };
  EXPECT_THAT((std::array{place(0).rank, place(1).rank, place(2).rank, place(3).rank}),
              ElementsAre(0, 1, 0, 1));
  EXPECT_EQ(place(2).rendezvous, place(3).rendezvous);
  EXPECT_NE(place(1).rendezvous, place(2).rendezvous);
  EXPECT_NE(place(0).rendezvous, welcome_for(setup, 0, {}, 0).rendezvous);
  EXPECT_NE(place(0).rendezvous, engine_rendezvous(setup, 0, 1));
  EXPECT_EQ(weights::Parallel::parse(place(3).parallel.text).ep, 2);
}

TEST_F(Resolving, AnEngineCanReachEveryTrainerRankAndEverySibling) {
  const protocol::Start colocated = start_for(resolve({"cluster.devices=4", "engine.parallel.ep=2"}), 2);
  EXPECT_EQ(colocated.source, std::nullopt);
  EXPECT_THAT(colocated.other_sources, Optional(ElementsAre(3, 0, 1)));
  EXPECT_THAT(colocated.feeds, ElementsAre(0, 1, 3));

  const core::Setup apart = resolve({"cluster={devices: 7, placement: separate}", "engine.parallel.ep=2"});
  EXPECT_EQ(start_for(apart, 2).source, 6);
  EXPECT_THAT(start_for(apart, 2).other_sources, Optional(ElementsAre(4, 5)));
  EXPECT_THAT(start_for(apart, 2).feeds, ElementsAre(3));
  EXPECT_THAT(start_for(apart, 5).feeds, ElementsAre(0, 1, 2, 3));
  EXPECT_FALSE(start_for(apart, 5).engine_rank);
  EXPECT_THAT(start_for(resolve({}), 0).feeds, IsEmpty());
}

TEST_F(Resolving, StagingIsTwoBucketsToTakeAndTwoToGive) {
  const std::string apart = "cluster={devices: 4, placement: separate}";
  for (const Overrides& overrides : {Overrides{"cluster.devices=1"}, Overrides{"cluster.devices=2"},
                                     Overrides{apart}, Overrides{apart, "engine.parallel.ranks=2"}}) {
    const core::Setup setup = resolve(overrides);
    EXPECT_EQ(setup.memory.footprint_on(0).staging, 4 * kMiB) << "the default bucket is halved to keep this";
    for (int device = 0; device < setup.placement.devices; ++device) {
      const protocol::Start start = start_for(setup, device);
      EXPECT_EQ(setup.memory.footprint_on(device).staging,
                ((start.engine ? 2 : 0) + (start.feeds.empty() ? 0 : 2)) * start.bucket_bytes)
          << overrides.back();
    }
  }
  const Overrides fixed{"cluster.devices=2", "update.bucket_size=1MiB"};
  EXPECT_EQ(resolve(fixed).start.bucket_bytes, kMiB);
  quantize_experts();
  EXPECT_GT(footprint(fixed).staging, 4 * kMiB) << "the workbench comes on top";
}

TEST_F(Resolving, AnEnginesFootprintIsItsLargestRanks) {
  constexpr std::uint64_t kExpert = 96 * kKiB;
  EXPECT_EQ(footprint({}).engine_weights, kModelBytes);
  EXPECT_EQ(footprint({"cluster.devices=3", "engine.parallel.ep=3"}, 2).engine_weights,
            kModelBytes - 5 * kExpert);
}

TEST_F(Resolving, TheKvCacheIsSharedOutOverKvHeadsAndOverEngines) {
  const std::uint64_t whole = kKiB * 16 * 8 * (4 + 4);
  const auto kv_cache = [&](const std::string& parallel) {
    return footprint({"cluster.devices=4", "engine.parallel=" + parallel}).kv_cache;
  };
  EXPECT_EQ(kv_cache("{ranks: 1}"), whole / 4);
  EXPECT_EQ(kv_cache("{ep: 4}"), whole);
  EXPECT_EQ(kv_cache("{tp: 2}"), whole / 4);
  EXPECT_EQ(kv_cache("{tp: 4}"), whole / 2);
}

TEST_F(Resolving, ALatentKvCacheIsWholeOnEveryRank) {
  const Overrides overrides{"cluster.devices=2", "engine.parallel.tp=2"};
  const std::uint64_t by_heads = footprint(overrides).kv_cache;
  boost::replace_all(prepared.manifest.text, "k_proj", "kv_a_proj_with_mqa");
  EXPECT_EQ(footprint(overrides).kv_cache, 2 * by_heads);
}

TEST_F(Resolving, AShardedTrainerHoldsAShare) {
  EXPECT_EQ(footprint({"cluster.devices=4"}).trainer_weights, 2 * kModelBytes);
  EXPECT_EQ(footprint({"trainer.sharding=fsdp2"}).trainer_weights, 2 * kModelBytes);
  const Footprint sharded = footprint({"cluster.devices=4", "trainer.sharding=fsdp2"});
  EXPECT_EQ(sharded.trainer_weights, kModelBytes / 2);
  EXPECT_EQ(sharded.optimizer, 3 * kModelBytes / 2);
  const Footprint own = footprint({"cluster.devices=4", "trainer.command=[python]", "cluster.memory=6MiB"});
  EXPECT_EQ(own.trainer_weights, kModelBytes / 4);
  EXPECT_EQ(own.optimizer, 0);
}

TEST_F(Resolving, ACutThatCannotBeMadeIsBlamedOnItsSize) {
  EXPECT_THAT(refusal({"cluster.devices=3", "engine.parallel.mlp_tp=3"}),
              AllOf(HasSubstr("engine.parallel.mlp_tp=3: engine.parallel.mlp_tp: "),
                    HasSubstr("layers.0.mlp."), HasSubstr("128")));
  quantize_experts();
  EXPECT_THAT(refusal({"cluster.devices=2", "engine.parallel.tp=2"}),
              AllOf(HasSubstr("engine.parallel.tp: "), HasSubstr("down_proj"), HasSubstr("128")));
}

TEST_F(Resolving, PreferBlockedGivesWayToWhateverRulesItOut) {
  const auto layout = [&](Overrides overrides) {
    overrides.emplace_back("engine.moe_layout=prefer_blocked");
    return resolve(overrides).start.moe_layout;
  };
  EXPECT_EQ(layout({}), "blocked");
  EXPECT_EQ(layout({"engine.kind=vllm"}), "canonical");
  EXPECT_EQ(layout({"cluster.devices=2", "engine.parallel.tp=2"}), "blocked");
  EXPECT_EQ(layout({"cluster.devices=4", "engine.parallel.tp=4"}), "canonical");
  quantize_experts();
  EXPECT_EQ(layout({}), "canonical");
}

TEST_F(Resolving, TheSummarySaysWhatIsQuantizedAndHowAnEngineIsCut) {
  EXPECT_FALSE(resolve({}).quantizes);
  quantize_experts();
  const Overrides overrides{"cluster.devices=4", "engine.parallel={ep: 2, mlp_tp: 2}"};
  const core::Setup setup = resolve(overrides);
  EXPECT_TRUE(setup.quantizes);
  EXPECT_THAT(
      setup.summary,
      AllOf(Contains("quantized: 393,216 parameters in 24 tensors to int4, symmetric, in groups of 128: "
                     "mlp.experts.{gate_up_proj, down_proj}"),
            Contains("engines: 2 of 2 ranks, ep 2 (linear), mlp_tp 2"),
            Contains(HasSubstr("update: restore, copy, finalize")), Not(Contains(HasSubstr("no dense")))));
  prepared.manifest = {small_manifest(/*dense_layer=*/false)};
  EXPECT_THAT(resolve(overrides).summary, Contains("mlp_tp cuts nothing: the model has no dense MLP layer"));
}

TEST_F(Resolving, AServerIsStartedByTheWorkerOfItsFirstDevice) {
  prepared.gpu_memory.assign(4, kGiB);
  prepared.plugins = "/plugins";
  const core::Setup setup = resolve({"cluster.devices=4", "run_dir=/run/job",
                                     "engine={kind: vllm, parallel: {tp: 2}, options: {seed: 1}}"});
  const protocol::Start driver = start_for(setup, 2);
  EXPECT_TRUE(driver.engine);
  EXPECT_FALSE(driver.engine_rank);
  EXPECT_THAT(driver.feeds, ElementsAre(0));
  EXPECT_THAT(driver.other_sources, Optional(ElementsAre(3, 0, 1)));
  const protocol::Server& server = driver.server.value();
  EXPECT_EQ(server.kind, "vllm");
  EXPECT_EQ(server.python, "/python");
  EXPECT_EQ(server.plugins, "/plugins");
  EXPECT_EQ(server.options.text, R"({"seed":1})");
  EXPECT_EQ(weights::Parallel::parse(server.parallel.text).tp, 2);
  EXPECT_THAT(server.devices, ElementsAre("cuda:2", "cuda:3"));
  EXPECT_EQ(server.log, "/run/job/engine-1.log");
  EXPECT_FALSE(start_for(setup, 3).engine);
  EXPECT_THAT(start_for(setup, 3).feeds, ElementsAre(0, 2));
  EXPECT_FALSE(resolve({}).start.server);
}

TEST_F(Resolving, AServerSleepsOnlyIfTheJobOffloads) {
  EXPECT_TRUE(server({"engine.kind=vllm"}).sleeps);
  EXPECT_FALSE(server({"engine.kind=vllm", "cluster.offload=auto"}).sleeps);
  const auto warning = Contains("on CPUs, a server that sleeps frees no memory");
  EXPECT_THAT(resolve({"engine.kind=vllm"}).summary, warning);
  EXPECT_THAT(resolve({}).summary, Not(warning));
}

TEST_F(Resolving, AServersKvCacheIsWholePagesForAFullBatchUnlessTheJobGivesIt) {
  // A sequence of 8 tokens takes a page of 128, and one more is allowed for.
  const protocol::Server full = server({"engine.kind=vllm"});
  EXPECT_EQ(full.context, 8);
  EXPECT_EQ(full.kv_tokens, 16 * 8 * 256);
  EXPECT_EQ(full.kv_bytes, full.kv_tokens * kKiB);

  const Overrides halved{"engine={kind: vllm, kv_cache: 1MiB, parallel: {tp: 2}}", "cluster.devices=2"};
  EXPECT_EQ(server(halved).kv_bytes, kMiB);
  EXPECT_EQ(server(halved).kv_tokens, 2048);
  EXPECT_EQ(footprint(halved, 1).kv_cache, kMiB);
}

TEST_F(Resolving, AServerHasRoomForTheProbeAndForOneSequence) {
  EXPECT_EQ(refusal({"engine={kind: vllm, kv_cache: 8KiB}"}), "accepted");
  prepared.probe.tokens.resize(20);
  EXPECT_EQ(server({"engine.kind=vllm"}).context, 21);
  EXPECT_THAT(refusal({"engine={kind: vllm, kv_cache: 8KiB}"}),
              HasSubstr("engine.kv_cache: one sequence of 21 tokens needs 21.0 KiB"));
}

TEST_F(Resolving, AServersWindowIsCountedAsStaging) {
  const auto staging = [&](const std::string& kind) {
    return footprint({"engine.kind=" + kind, "update.bucket_size=4KiB"}).staging;
  };
  EXPECT_EQ(staging("vllm") - staging("torch"), kKiB * 24 * 32) << "the experts are the largest layer";
}

TEST_F(Resolving, SglangTakesWeightsFromDiskOnlyWhereNothingIsRestored) {
  EXPECT_EQ(server({"engine.kind=sglang"}).transport, "disk");
  EXPECT_EQ(server({"engine={kind: sglang, transport: tensor}"}).transport, "tensor");
  prepared.gpu_memory = {kGiB};
  EXPECT_EQ(server({"engine.kind=sglang"}).transport, "tensor");
  EXPECT_EQ(server({"engine={kind: sglang, transport: disk}"}).transport, "disk");
  prepared.gpu_memory.clear();
  quantize_experts();
  EXPECT_EQ(server({"engine.kind=sglang"}).transport, "tensor");
  EXPECT_THAT(refusal({"engine={kind: sglang, transport: disk}"}),
              HasSubstr("engine.transport: disk has no restore"));
}

TEST_F(Resolving, AServersRanksDoNotShareAGpu) {
  prepared.gpu_memory = {kGiB};
  const std::string shared = "cluster={devices: 2, devices_per_gpu: 2}";
  EXPECT_EQ(refusal({shared, "engine.kind=vllm"}), "accepted");
  EXPECT_THAT(refusal({shared, "engine={kind: vllm, parallel: {tp: 2}}"}),
              HasSubstr("cluster.devices_per_gpu: a server's ranks need a GPU each"));
}

TEST_F(Resolving, AFaultMustBeWithinReachOfAServersWorker) {
  const std::string colocated = "cluster={devices: 2}";
  const std::string apart = "cluster={devices: 3, placement: separate, trainer_devices: 1}";
  const std::string attached = "engine.url=http://127.0.0.1:8000";
  for (const auto& [cluster, more, fault, verdict] : std::vector<std::array<std::string, 4>>{
           {colocated, "seed=0", "at: copy, role: engine, worker: 1, action: crash",
            "a server has one worker"},
           {apart, "seed=0", "at: copy, worker: 1, action: crash", "a server has one worker"},
           {colocated, "seed=0", "at: copy, worker: 1, action: fail", "needs a device with an engine"},
           {colocated, "seed=0", "at: finalize, action: corrupt", "cannot write to a server's memory"},
           {colocated, attached, "at: copy, role: engine, action: hang", "signals no server"},
           {colocated, attached, "at: copy, role: engine, action: fail", "accepted"},
           {colocated, attached, "at: copy, action: crash", "accepted"},
           {colocated, "seed=0", "at: copy, role: engine, action: crash", "accepted"},
           {colocated, "seed=0", "at: copy, action: corrupt", "accepted"},
           {colocated, "seed=0", "at: copy, worker: 1, action: crash", "accepted"},
           {colocated, "seed=0", "at: train, worker: 1, action: fail", "accepted"},
       }) {
    EXPECT_THAT(refusal({cluster, "engine={kind: vllm, parallel: {tp: 2}}", more,
                         "faults=[{version: 1, " + fault + "}]"}),
                HasSubstr(verdict))
        << fault;
  }
}

TEST_F(Resolving, TheTrainerStartsFromTheTrainPathAndLearnsWhatIsServed) {
  quantize_experts();
  EXPECT_EQ(resolve({}).welcome.model_folder, "/served");
  EXPECT_EQ(resolve({}).welcome.served_folder, std::nullopt);
  prepared.train_folder = "/original";
  const core::Setup setup = resolve({});
  EXPECT_EQ(setup.welcome.model_folder, "/original");
  EXPECT_EQ(setup.welcome.served_folder, "/served");
  EXPECT_EQ(setup.welcome.quantization_config.value().text, prepared.quantization_config.text);
  EXPECT_EQ(setup.start.model_folder, "/served");
}

}  // namespace
}  // namespace baton::core

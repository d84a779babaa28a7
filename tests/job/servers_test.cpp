#include "protocol/servers.hpp"

#include <gmock/gmock.h>

#include <boost/algorithm/string/erase.hpp>

#include "coordinator/job/changes.hpp"
#include "tests/job/job_folder.hpp"

namespace baton::job {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Optional;
using Servers = JobFolder;

TEST_F(Servers, EveryKeyReachesItsField) {
  // An interpreter finds its environment by the link's own place.
  write("env/bin/real", "");
  std::filesystem::create_symlink("real", "env/bin/python");
  EXPECT_THAT(
      load(
          kMinimal,
          {"engine={kind: sglang, python: env/bin/python, options: {x: 1}, transport: disk, kv_cache: 2KiB}"})
          .job.engine.server,
      Optional(FieldsAre("sglang", (root_ / "env/bin/python").native(), std::nullopt, R"({"x":1})", "disk",
                         2048)));
  EXPECT_THAT(load(kMinimal, {"engine={kind: vllm, url: 'http://localhost:1'}"}).job.engine.server,
              Optional(FieldsAre("vllm", std::nullopt, "http://localhost:1", "null", "auto", std::nullopt)));
}

TEST_F(Servers, AKeyThatTheKindWouldNotReadIsRefused) {
  const std::string torch = "has no effect while engine.kind (by default) is torch";
  expect_lines_refused({
      {"engine: {python: rewards.py}", "5: engine.python: " + torch},
      {"engine: {options: {x: 1}}", "5: engine.options: " + torch},
      {"engine: {url: 'http://127.0.0.1:1'}", "5: engine.url: " + torch},
      {"engine: {kv_cache: 1GiB}", "5: engine.kv_cache: " + torch},
      {"engine: {transport: disk}", "5: engine.transport: " + torch},
      {"engine: {kind: vllm, transport: tensor}",
       "5: engine.transport: has no effect while engine.kind (jobs/job.yaml:5) is vllm"},
      {"engine: {kind: sglang, moe_layout: transposed}", "5: engine.moe_layout: has no effect"},
      {"engine: {kind: vllm, url: 'http://127.0.0.1:1', python: rewards.py}",
       "5: engine.python: has no effect while engine.url (jobs/job.yaml:5) names a server that is running"},
      {"engine: {kind: vllm, url: 'http://127.0.0.1:1', options: {x: 1}}",
       "5: engine.options: has no effect"},
  });
}

TEST_F(Servers, ARefusedValueCausesNoSecondProblem) {
  expect_lines_refused({
      {"engine: {kind: vlm, kv_cache: 1GiB}", "5: engine.kind: cannot be \"vlm\". Did you mean vllm?"},
      {"engine: {kind: vllm, transport: pipe}", "5: engine.transport: cannot be"},
      {"engine: {kind: vllm, options: --enforce-eager}", "5: engine.options: cannot be"},
      {"engine: {kind: vllm, python: nowhere}", "5: engine.python: "},
      {"engine: {kind: vllm, kv_cache: 0B}", "5: engine.kv_cache: "},
      {"engine: {kind: vllm, parallel: {tp: x, mlp_tp: 2}}", "5: engine.parallel.tp: cannot be"},
      {"engine: {kind: vllm}\nrollout: {top_p: 2}", "6: rollout.top_p: \"2\" is out of range"},
  });
}

TEST_F(Servers, VllmTakesNoTopPAndNoTemperatureThatItWouldRaise) {
  expect_lines_refused({{"engine: {kind: vllm}\nrollout: {top_p: 0.9}",
                         "6: rollout.top_p: must be 1 while engine.kind (jobs/job.yaml:5) is vllm"},
                        {"engine: {kind: vllm}\nrollout: {temperature: 0.001}",
                         "6: rollout.temperature: must be at least 0.01"}});
  EXPECT_EQ(refusal(kMinimal, {"engine.kind=vllm", "rollout.top_p=1"}), "accepted");
  EXPECT_EQ(refusal(kMinimal, {"engine.kind=sglang", "rollout.top_p=0.9"}), "accepted");
}

TEST_F(Servers, OnlyTheCutsThatAServerMakesAreTaken) {
  const auto job = [](const std::string& kind, const std::string& sizes) {
    return "cluster: {devices: 4}\nengine: {kind: " + kind + ", parallel: {" + sizes + "}}";
  };
  expect_lines_refused({
      {job("vllm", "tp: 2, ranks: 4"), "6: engine.parallel.ranks: a server has one size for this"},
      {job("sglang", "tp: 2, mlp_tp: 1"), "6: engine.parallel.mlp_tp: a server has one size"},
      {job("sglang", "o_proj_tp: 2"), "6: engine.parallel.o_proj_tp: a server has one size"},
      {job("sglang", "lm_head_tp: 2"), "6: engine.parallel.lm_head_tp: a server has one size"},
      {job("sglang", "embedding_tp: 2"), "6: engine.parallel.embedding_tp: a server has one size"},
      {job("vllm", "tp: 4, ep: 2"), "6: engine.parallel.ep: vllm needs an ep that equals"},
      {job("sglang", "tp: 2, ep: 4"), "6: engine.parallel.ep: sglang needs an ep that divides"},
      {job("vllm", "tp: 2, ep: 2, expert_placement: round_robin"),
       "6: engine.parallel.expert_placement: a server places its own experts"},
  });
  for (const std::string& lines : {job("vllm", "tp: 2"), job("vllm", "tp: 4, ep: 4, ranks: 4, mlp_tp: 4"),
                                   job("sglang", "tp: 4, ep: 2")}) {
    EXPECT_EQ(refusal(kMinimal + lines), "accepted");
  }
}

TEST_F(Servers, AUrlIsOnePortOnLoopback) {
  using protocol::parse_loopback_url;
  EXPECT_THAT(parse_loopback_url("http://127.0.0.1:8000"), Optional(FieldsAre("127.0.0.1", 8000)));
  EXPECT_THAT(parse_loopback_url("http://localhost:65535/"), Optional(FieldsAre("127.0.0.1", 65535)));
  EXPECT_THAT(parse_loopback_url("http://[::1]:1"), Optional(FieldsAre("::1", 1)));
  for (const char* url :
       {"", "127.0.0.1:8000", "https://127.0.0.1:8000", "http://127.0.0.1",
        "http://127.0.0.1:", "http://127.0.0.1:0", "http://127.0.0.1:65536", "http://127.0.0.1:-1",
        "http://127.0.0.1:8000/v1", "http://localhost:80@example.invalid", "http://example.invalid:80"}) {
    EXPECT_FALSE(parse_loopback_url(url)) << url;
  }
  expect_lines_refused({
      {"engine: {kind: vllm, url: 'http://example.invalid:80'}",
       "5: engine.url: \"http://example.invalid:80\" is not a port of this machine"},
      {"engine: {kind: vllm, url: 'http://127.0.0.1:1'}\ncluster: {devices: 2}",
       "5: engine.url: names one server, and the job has 2 engines. Set engine.parallel.tp to 2"},
  });
  EXPECT_EQ(refusal(kMinimal, {"engine={kind: vllm, url: 'http://127.0.0.1:1'}",
                               "cluster={devices: 2, placement: separate}"}),
            "accepted");
}

TEST_F(Servers, AnOptionThatBatonSetsIsRefusedHoweverItIsSpelt) {
  for (const auto& [kind, option, verdict] : std::vector<std::array<std::string, 3>>{
           {"vllm", "host: a", "engine.options: \"host\" is Baton's to set"},
           {"sglang", "--port: 1", "is Baton's to set"},
           {"vllm", "max_num_seqs: 1", "Use engine.max_batch"},
           {"vllm", "tensor-par: 2", "Use engine.parallel"},
           {"vllm", "no-enable-sleep-mode: true", "Use cluster.offload"},
           {"vllm", "hf-overrides.vocab_size: 2", "config.json"},
           {"sglang", "dp: 2", "Raise cluster.devices"},
           {"sglang", "max_total_tokens: 9", "Use engine.kv_cache"},
           {"vllm", "'port=1': true", "is not an option's name"},
           {"vllm", "'': true", "is not an option's name"},
           {"vllm", "enforce_eager: null", "has no value"},
           {"vllm", "middleware: [a, --port, 1]", "lists another option"},
           {"sglang", "disable_radix_cache: false", "is false. Remove it"},
           {"vllm", "enable_prefix_caching: false", "accepted"},
           {"vllm", "max_num_batched_tokens: 512", "accepted"},
           {"sglang", "moe_runner_backend: flashinfer_trtllm", "accepted"},
           {"sglang", "max_num_seqs: 1", "accepted"},
       }) {
    EXPECT_THAT(refusal(kMinimal, {"engine.kind=" + kind, "engine.options={" + option + "}"}),
                HasSubstr(verdict))
        << option;
  }
}

TEST_F(Servers, OptionsBecomeArgumentsInTheirOrder) {
  const Job job =
      load(kMinimal, {"engine.kind=vllm",
                      "engine.options={enforce_eager: true, use_x: false, --seed: -1, share: 0.85, "
                      "name: a_b c, sizes: [1, 2], compile_with: {level_of: 3}}"})
          .job;
  EXPECT_THAT(protocol::to_arguments(job.engine.server.value().options),
              ElementsAre("--enforce-eager", "--no-use-x", "--seed=-1", "--share=0.85", "--name=a_b c",
                          "--sizes", "1", "2", R"(--compile-with={"level_of":3})"));
  EXPECT_THAT(protocol::to_arguments("null"), IsEmpty());
}

TEST_F(Servers, AResumeMayChangeHowAServerIsRunButNotItsKind) {
  const auto changes = [&](const std::string& before, const std::string& now) {
    const std::string first = load(kMinimal, {"engine=" + before}).yaml;
    return changes_between(first, load(kMinimal, {"engine=" + now}).yaml).value();
  };
  const auto verdict = [](OnResume on_resume) { return testing::Field(&Change::on_resume, on_resume); };
  EXPECT_THAT(
      changes("{kind: sglang, url: 'http://127.0.0.1:1'}",
              "{kind: sglang, python: jobs/rewards.py, options: {x: 1}, transport: disk, kv_cache: 1GiB}"),
      testing::AllOf(testing::SizeIs(5), testing::Each(verdict(OnResume::honoured))));
  EXPECT_THAT(changes("{kind: sglang}", "{kind: vllm}"), ElementsAre(verdict(OnResume::refused)));
}

TEST_F(Servers, ARunFromBeforeTheseKeysIsStillTheSameJob) {
  const std::string now = load(kMinimal).yaml;
  std::string before = now;
  for (const char* line : {"  python: null\n", "  options: null\n", "  url: null\n", "  transport: auto\n",
                           "  kv_cache: null\n"}) {
    ASSERT_THAT(before, HasSubstr(line));
    boost::erase_first(before, line);
  }
  EXPECT_THAT(changes_between(before, now), Optional(IsEmpty()));
  EXPECT_EQ(load(before).yaml, now);
}

}  // namespace
}  // namespace baton::job

#include <gmock/gmock.h>

#include <boost/json/parse.hpp>

#include "tests/job/job_folder.hpp"

namespace baton::job {
namespace {

namespace json = boost::json;
using testing::HasSubstr;
using EngineSizes = JobFolder;

TEST_F(EngineSizes, FinerSizesFollowTpAndRanksIsTheLeastCommonMultiple) {
  const LoadedJob loaded =
      load(kMinimal, {"engine.parallel={tp: 4, ep: 6, lm_head_tp: 1}", "cluster.devices=24"});
  const json::value expected = json::parse(R"({"ranks": 12, "tp": 4, "ep": 6, "mlp_tp": 4, "o_proj_tp": 4,
      "lm_head_tp": 1, "embedding_tp": 4, "expert_placement": "linear"})");
  EXPECT_EQ(json::parse(loaded.json).at("engine").at("parallel"), expected);
  EXPECT_EQ(json::parse(loaded.job.engine.parallel), expected);
  EXPECT_THAT(loaded.yaml, HasSubstr("ranks: 12\n    tp: 4\n    ep: 6\n    mlp_tp: 4\n"));
}

TEST_F(EngineSizes, EachDividesRanks) {
  for (const std::string size : {"tp", "ep", "mlp_tp", "o_proj_tp", "lm_head_tp", "embedding_tp"}) {
    expect_lines_refused({{"cluster: {devices: 4}\nengine: {parallel: {ranks: 4, " + size + ": 3}}",
                           "6: engine.parallel." + size +
                               ": 3 does not divide engine.parallel.ranks (jobs/job.yaml:6), which is 4"}});
  }
}

TEST_F(EngineSizes, RanksDividesTheDevicesThatHaveAnEngine) {
  expect_overrides_refused({
      {"engine.parallel.ranks=2",
       "engine.parallel.ranks: an engine spans 2 devices, but cluster.devices (by default) is 1. Set "
       "cluster.devices to 2"},
      {"engine.parallel={tp: 2, ep: 3}",
       "engine.parallel.ep: an engine spans 6 devices, the least common multiple of its sizes, but"},
      {"engine.parallel={tp: 1024, ep: 3}", "engine.parallel.tp: an engine spans 3072 devices"},
  });
  const std::string apart =
      kMinimal + "cluster: {devices: 6, placement: separate}\nengine: {parallel: {tp: 2}}";
  EXPECT_THAT(refusal(apart), HasSubstr("is 6 and 3 of them train, which leaves 3"));
  EXPECT_EQ(refusal(apart, {"cluster.trainer_devices=2"}), "accepted");
}

TEST_F(EngineSizes, ARefusedSizeCausesNoSecondProblem) {
  expect_overrides_refused({
      {"engine.parallel={tp: 0, ep: 2}", R"(engine.parallel.tp: "0" is out of range)"},
      {"engine.parallel={ranks: x, ep: 2}", "engine.parallel.ranks: cannot be"},
      {"engine.parallel=2", "engine.parallel: cannot be"},
  });
}

class ForAPlan : public JobFolder {
 protected:
  static Job load_for_plan(const Overrides& overrides) {
    write("jobs/job.yaml", "model: {path: tiny}\n");
    return load_job("jobs/job.yaml", overrides, Purpose::plan).job;
  }
};

TEST_F(ForAPlan, OnlyTheModelMustExist) {
  EXPECT_NO_THROW(load_for_plan({"faults=[{at: copy, version: 1, action: fail}]"}));
  EXPECT_NO_THROW(load_for_plan({"data.path=absent.jsonl", "reward.function=absent.py:score"}));
  EXPECT_THROW(load_for_plan({"model.path=./absent"}), BadInput);
  EXPECT_THROW(load_for_plan({"data.pth=absent.jsonl"}), BadInput);
  EXPECT_THROW(load_for_plan({"schedule.steps=0"}), BadInput);
}

TEST_F(ForAPlan, TheClusterIsOneEngineUnlessTheJobSaysOtherwise) {
  const std::string engine = "engine.parallel={ep: 256, tp: 8}";
  EXPECT_EQ(load_for_plan({engine}).cluster.devices, 256);
  EXPECT_EQ(load_for_plan({engine, "cluster.devices=512"}).cluster.devices, 512);
  EXPECT_EQ(load_for_plan({engine, "cluster.placement=separate"}).cluster.devices, 512);
  EXPECT_EQ(load_for_plan({engine, "cluster={placement: separate, trainer_devices: 8}"}).cluster.devices,
            264);
  EXPECT_THROW(load_for_plan({engine, "cluster.devices=8"}), BadInput);
  EXPECT_THROW(load_for_plan({"engine.parallel={ep: 1024, tp: 1023}"}), BadInput);
}

}  // namespace
}  // namespace baton::job

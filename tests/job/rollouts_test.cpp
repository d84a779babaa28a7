#include <gmock/gmock.h>

#include <boost/algorithm/string/erase.hpp>
#include <boost/json/parse.hpp>
#include <map>

#include "coordinator/job/changes.hpp"
#include "coordinator/job/unserved.hpp"
#include "tests/job/job_folder.hpp"

namespace baton::job {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

const std::string kOneEvalSet = "eval.sets=[{name: held-out_1, path: jobs/prompts.jsonl}]";

class Rollouts : public JobFolder {
 protected:
  static std::map<std::string, OnResume> verdicts(const std::string& before, const Overrides& now) {
    const std::vector<Change> changes = changes_between(before, load(kMinimal, now).yaml).value();
    std::map<std::string, OnResume> by_key;
    for (const Change& change : changes) {
      by_key[change.key] = change.on_resume;
    }
    return by_key;
  }

  static std::string refusal_to_serve(const std::string& text, const Overrides& overrides) try {
    write("jobs/job.yaml", text);
    load_job("jobs/job.yaml", overrides, Purpose::serve);
    return "accepted";
  } catch (const BadInput& error) {
    return error.what();
  }
};

TEST_F(Rollouts, ARunHasOneRewardFunctionOrAList) {
  const std::string two = "[{function: jobs/rewards.py:a, weight: 0}, {function: jobs/rewards.py:b}]";
  EXPECT_EQ(load(kMinimal, {"reward={functions: " + two + "}"}).job.reward.functions, 2);
  expect_overrides_refused({
      {"reward.functions=" + two, "reward.functions: stands in place of reward.function (jobs/job.yaml:3)"},
      {"reward.function=null", "reward.function: missing"},
      {"reward={functions: []}", "reward.function: missing"},
      {"reward={functions: [{weight: 2}]}", "reward.functions[0].function: missing"},
      {"reward={functions: jobs/rewards.py:a}", "reward.functions: cannot be"},
      {"reward={functions: [{function: jobs/rewards.py:a, weight: 0}]}",
       "reward.functions: every weight is 0"},
  });
}

TEST_F(Rollouts, EveryFileIsFoundFromTheJobFileAndOnlyAPlanDoesWithoutIt) {
  const std::string text = R"(model: {path: tiny}
data: {path: prompts.jsonl}
schedule: {steps: 1}
reward: {functions: [{function: "a.py:score"}]}
rollout: {function: "b.py:play", filter: "c.py:keep"}
eval: {sets: [{name: d, path: d.parquet}]})";
  const std::string missing = refusal(text);
  EXPECT_NO_THROW(load_job("jobs/job.yaml", {}, Purpose::plan));
  for (const std::string file : {"jobs/a.py", "jobs/b.py", "jobs/c.py", "jobs/d.parquet"}) {
    EXPECT_THAT(missing, HasSubstr(file + "\" does not exist"));
    write(file, "");
  }
  const boost::json::value job = boost::json::parse(load(text).json);
  for (const auto& [pointer, path] : {std::pair{"/reward/functions/0/function", "jobs/a.py:score"},
                                      {"/rollout/function", "jobs/b.py:play"},
                                      {"/rollout/filter", "jobs/c.py:keep"},
                                      {"/eval/sets/0/path", "jobs/d.parquet"}}) {
    EXPECT_EQ(job.at_pointer(pointer).as_string(), (root_ / path).native());
  }
}

TEST_F(Rollouts, TheFiltersKeysNeedAFilterThatCanPassAGroup) {
  expect_overrides_refused({
      {"rollout.max_filtered=4", "rollout.max_filtered: has no effect without rollout.filter"},
      {"rollout.when_too_few=keep", "rollout.when_too_few: has no effect without rollout.filter"},
      {"rollout={filter: equal_reward, max_filtered: 4}",
       R"(rollout.filter: cannot be "equal_reward". Did you mean equal_rewards?)"},
      {"rollout.filter=true",
       R"(rollout.filter: cannot be "true". Give equal_rewards, or a file and a name)"},
  });
  expect_lines_refused({{"rollout: {filter: equal_rewards, samples_per_prompt: 1}\ntrainer: {command: [a]}",
                         "5: rollout.filter: equal_rewards would drop every group"}});
  EXPECT_THAT(load(kMinimal, {"rollout.filter=equal_rewards"}).job.rollout.filter,
              testing::Optional(testing::FieldsAre(8 * 16, false)));
}

TEST_F(Rollouts, GroupsInFlightFitTheStalenessAndTheLimitOnAStep) {
  const auto in_flight = [](const Overrides& overrides) {
    return load(kMinimal, overrides).job.groups_in_flight();
  };
  EXPECT_EQ(in_flight({"schedule.max_staleness=2"}), 48);
  EXPECT_EQ(in_flight({"schedule.max_staleness=2", "rollout.oversample=32"}), 48);
  EXPECT_EQ(in_flight({"rollout.oversample=65520"}), 65'536);
  EXPECT_EQ(in_flight({"schedule.max_staleness=2", "rollout={prompts: 32768, oversample: 1}"}), 32'769);
  EXPECT_THAT(refusal(kMinimal, {"schedule.max_staleness=2", "rollout.oversample=33"}),
              HasSubstr("rollout.oversample: only 32 more groups can be trained"));
  EXPECT_THAT(refusal(kMinimal, {"schedule.max_staleness=2", "rollout.prompts=32768"}),
              HasSubstr("schedule.max_staleness: puts 98304 prompts in flight, and the limit is 65536"));
  expect_overrides_refused(
      {{"rollout.oversample=65521", "rollout.oversample: puts 65537 prompts in flight"}});
}

TEST_F(Rollouts, EvaluationNeedsSetsWithNamesOfTheirOwn) {
  const auto named = [](const std::string& name) {
    return "eval: {sets: [{name: a, path: prompts.jsonl}, {name: " + name + ", path: prompts.jsonl}]}";
  };
  expect_lines_refused({
      {"eval: {every: 50}", "5: eval.every: has no effect without eval.sets"},
      {"eval: {sets: [], pass_reward: 2}", "5: eval.pass_reward: has no effect without eval.sets"},
      {"eval: {sets: prompts.jsonl, every: 2}", "5: eval.sets: cannot be"},
      {"eval: {sets: [{path: prompts.jsonl}]}", "5: eval.sets[0].name: missing"},
      {named("a"), R"(5: eval.sets[1].name: "a" is also eval.sets[0].name)"},
      {named("aime/24"), R"(5: eval.sets[1].name: cannot be "aime/24")"},
      {named(std::string(65, 'a')), "5: eval.sets[1].name: cannot be"},
  });
  EXPECT_EQ(load(kMinimal, {kOneEvalSet, "rollout.temperature=0.5"}).job.eval.temperature, 0.5);
}

TEST_F(Rollouts, AServiceRefusesWhatOnlyTheScheduleCouldDo) {
  for (const std::string& text :
       Overrides{"rollout.function=jobs/rewards.py:play", "rollout.oversample=1",
                 "rollout.filter=equal_rewards", "rollout.max_filtered=1", "rollout.when_too_few=stop",
                 "schedule.max_staleness=1", kOneEvalSet, "eval.every=1"}) {
    EXPECT_THAT(refusal_to_serve(kMinimal, {text}),
                HasSubstr(": " + text.substr(0, text.find('=')) + ": a service leaves the schedule"));
  }
  EXPECT_EQ(refusal_to_serve(load(kMinimal).yaml, {}), "accepted");
  EXPECT_THAT(unserved_keys(load(kMinimal, {"rollout.save_samples=true"}).origins),
              testing::Contains("rollout.save_samples"));
}

TEST_F(Rollouts, AResumeMayChangeRewardsTheFilterAndEvaluationButNotWhatIsInFlight) {
  const std::string before = load(kMinimal).yaml;
  for (const std::string& text : Overrides{
           "reward={functions: [{function: jobs/rewards.py:a}], style: trl, processes: 2}", kOneEvalSet,
           "rollout={filter: equal_rewards, max_filtered: 1, when_too_few: stop, save_samples: false}"}) {
    EXPECT_THAT(verdicts(before, {text}),
                testing::AllOf(testing::Not(IsEmpty()), testing::Each(Pair(testing::_, OnResume::honoured))));
  }
  for (const std::string text : {"schedule.max_staleness=1", "rollout.oversample=1", "data.split=test",
                                 "data.tools_key=tools", "rollout.function=jobs/rewards.py:a"}) {
    EXPECT_THAT(verdicts(before, {text}),
                ElementsAre(Pair(text.substr(0, text.find('=')), OnResume::refused)));
  }
  EXPECT_THAT(verdicts(before, {"data.path=owner/set"}),
              ElementsAre(Pair("data.path", OnResume::by_content)));
  EXPECT_THAT(verdicts(load(kMinimal, {"rollout.function=jobs/rewards.py:a"}).yaml,
                       {"rollout.function=jobs/rewards.py:b"}),
              ElementsAre(Pair("rollout.function", OnResume::honoured)));
  EXPECT_THAT(verdicts(load(kMinimal, {kOneEvalSet}).yaml, {}),
              ElementsAre(Pair("eval.sets", OnResume::honoured)));
}

TEST_F(Rollouts, ARunFromBeforeTheseKeysHadTheirDefaults) {
  std::string before = load(kMinimal).yaml;
  for (const char* lines :
       {"  subset: null\n  split: null\n", "  tools_key: null\n",
        "  functions: []\n  style: auto\n  options: null\n  processes: 1\n  concurrency: null\n",
        "  function: null\n  oversample: null\n  filter: null\n  max_filtered: null\n  "
        "save_samples: true\n"}) {
    ASSERT_THAT(before, HasSubstr(lines));
    boost::erase_first(before, lines);
  }
  EXPECT_THAT(verdicts(before, {}), IsEmpty());
  EXPECT_THAT(
      verdicts(before, {"rollout.oversample=1", "reward.style=verl"}),
      ElementsAre(Pair("reward.style", OnResume::honoured), Pair("rollout.oversample", OnResume::refused)));
}

}  // namespace
}  // namespace baton::job

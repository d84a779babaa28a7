#include <cmath>
#include <random>

#include "tests/coordinator/scripted_runs.hpp"

namespace baton::coordinator {
namespace {

using namespace protocol;
using Logs = ScriptedRuns;

TEST_F(Logs, AResumeDropsATornLastLine) {
  run({}, 3);
  const std::string events = read("events.jsonl");
  const std::string metrics = read("metrics.jsonl");
  write(folder_ / "events.jsonl", events + R"({"t": 17)" + std::string(100'000, '\0'));
  write(folder_ / "metrics.jsonl", metrics + R"({"step": 4, "rew)");
  EXPECT_EQ(run().status, 0);
  EXPECT_THAT(read("events.jsonl"), testing::StartsWith(events + R"({"t": )"));
  EXPECT_EQ(read("events.jsonl").find('\0'), std::string::npos);
  EXPECT_THAT(read("metrics.jsonl"), testing::StartsWith(metrics + R"({"step": 3, )"));
}

TEST_F(Logs, LinesOfAnyLengthAreReadBackwards) {
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    std::vector<std::string> lines(random() % 8);
    std::string text;
    for (std::string& line : lines) {
      line.assign(std::array{0, 1, 65'534, 65'535, 65'536, 150'000}.at(random() % 6),
                  static_cast<char>('a' + random() % 26));
      text += line + '\n';
    }
    write(root_ / "log", text + std::string(random() % 2 * 70'000, 't'));
    std::vector<std::string> visited;
    read_backwards(root_ / "log", [&](std::string_view line) {
      visited.emplace(visited.begin(), line);
      return true;
    });
    EXPECT_TRUE(visited == lines) << round;
  }
}

TEST_F(Logs, RecoveriesAndUnfiredFaultsAreLoggedAndWarnedOf) {
  const Fault fault{Phase::train, 1, Version{3}, FaultAction::hang, 0, PeerRole::trainer};
  const Outcome outcome = run_script({}, [&](auto&, Recorder& recorder) {
    recorder(core::SamplesRecord{1, 2, {3, 4}, 0, 1});
    recorder(core::LeaseRecord{1, {core::Holding::staging, core::Holding::kv_cache}, 5, 6});
    recorder(core::RecoveryRecord{core::Remedy::restart, {PeerRole::engine, 1}, Version{2}, "it \"died\""});
    recorder(core::UnfiredFault{fault});
  });
  EXPECT_THAT(events("samples"),
              ElementsAre(R"("engine": 1, "step": 2, "prompts": [3, 4], "versions": [0, 1])"));
  EXPECT_THAT(events("lease"),
              ElementsAre(R"("device": 1, "held": ["staging", "kv_cache"], "bytes": 5, "budget": 6)"));
  EXPECT_THAT(
      events("recovery"),
      ElementsAre(
          R"("action": "restart", "role": "engine", "index": 1, "version": 2, "reason": "it \"died\"")"));
  EXPECT_THAT(
      events("unfired_fault"),
      ElementsAre(R"("at": "train", "action": "hang", "role": "trainer", "worker": 1, "version": 3)"));
  EXPECT_THAT(outcome.text, HasSubstr("restarting engine 1: it \"died\""));
  EXPECT_THAT(outcome.text,
              HasSubstr("never fired: {at: train, role: trainer, worker: 1, version: 3, action: hang}"));
}

TEST_F(Logs, AnEvaluationIsAnEventARowAndALineAndAResumeDropsATornRow) {
  const Overrides evaluated{"eval.sets=[{name: held-out, path: " + (root_ / "prompts.jsonl").string() + "}]"};
  const Script evaluate = [](auto&, Recorder& recorder) {
    recorder(
        core::EvalRecord{Version{2},
                         "held-out",
                         {{"pass@16", 1}, {"pass@2", 0.5}, {"reward/mean", NAN}, {"reward/unscored", 3}}});
  };
  const std::string fields =
      R"("version": 2, "set": "held-out", "pass@16": 1, "pass@2": 0.5, "reward/mean": null, "reward/unscored": 3)";
  run({}, 0);
  EXPECT_FALSE(fs::exists(folder_ / "eval.jsonl"));
  EXPECT_THAT(
      run_script(evaluated, evaluate).text,
      HasSubstr("eval held-out, version 2  reward nan  pass@2 0.500  pass@16 1.000  (3 not scored)\n"));
  EXPECT_THAT(events("eval"), ElementsAre(fields));
  const std::string row = '{' + fields + "}\n";
  EXPECT_EQ(read("eval.jsonl"), row);
  write(folder_ / "eval.jsonl", row + R"({"version": 4, "s)");
  run_script(evaluated, evaluate);
  EXPECT_EQ(read("eval.jsonl"), row);
}

TEST_F(Logs, EachPositionIsLoggedAsTrainedFilteredOrCarried) {
  run_script({}, [](auto&, Recorder& recorder) { recorder(core::FilteredRecord{1, 39, 5}); });
  run({"schedule.max_staleness=1"}, 2);
  EXPECT_THAT(events("filtered"), ElementsAre(R"("step": 1, "position": 39, "row": 5)"));
  EXPECT_EQ(events("step").at(0),
            R"("step": 1, "prompts": [7, 8], "versions": [0, 0], "positions": [40, 38])");
  EXPECT_THAT(events("checkpoint"),
              ElementsAre(R"("step": 2, "position": 32, "carried": 2, "carried_positions": [23, 31])"));
}

TEST_F(Logs, AStopSaysWhatIsSavedAndBadInputExitsWithTwo) {
  const auto end_with = [&](const core::End& end) {
    return run_script({}, [&](auto&, Recorder& recorder) { recorder(end); });
  };
  const core::End stop{.failure = "stopped by SIGINT", .signal = "SIGINT"};
  EXPECT_THAT(end_with(stop),
              testing::FieldsAre(1, EndsWith("starts again from version 0\nstopped by SIGINT")));
  EXPECT_THAT(events("end"),
              ElementsAre(R"("status": "failed", "message": "stopped by SIGINT", "signal": "SIGINT")"));
  run({}, 2);
  EXPECT_THAT(end_with(stop).text, HasSubstr("step 2 is saved, and the same command resumes"));
  EXPECT_THAT(end_with({.failure = "bad bytes", .bad_input = true}),
              testing::FieldsAre(2, AllOf(EndsWith("bad bytes"), Not(HasSubstr("is saved")))));
}

TEST_F(Logs, TheTimeLeftIsRightAfterARollBack) {
  const Outcome outcome = run_script({}, [&](auto&, Recorder& recorder) {
    for (const int step : {1, 2, 3, 1}) {
      recorder(step_record(step));
    }
  });
  EXPECT_THAT(outcome.text,
              testing::ContainsRegex("step 3/5 [^\n]* 0:00:20 left\nstep 1/5 [^\n]* 0:00:40 left"));
}

}  // namespace
}  // namespace baton::coordinator

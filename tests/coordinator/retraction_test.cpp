// What a step or an evaluation has left in the folder, once the job has gone back to before it.

#include <fmt/core.h>

#include "tests/coordinator/scripted_runs.hpp"

namespace baton::coordinator {
namespace {

class Retraction : public ScriptedRuns {
 protected:
  Overrides evaluated() const {
    return {fmt::format("eval.sets=[{{name: a, path: {0}}}, {{name: ab, path: {0}}}]",
                        (root_ / "prompts.jsonl").string())};
  }

  void evaluate(Recorder& recorder, int version, double reward = 0) const {
    for (const char* set : {"ab", "a"}) {
      write(folder_ / fmt::format("samples/eval-{}-{}-0.jsonl", version, set), "");
      recorder(core::EvalRecord{protocol::Version{version}, set, {{"reward/mean", reward}}});
    }
  }

  /// With a checkpoint of step 2.
  void run_three_steps(Recorder& recorder) const {
    for (int step = 1; step <= 3; ++step) {
      write(folder_ / fmt::format("samples/step-{}.jsonl", step), "");
      recorder(step_record(step));
      if (step == 2) {
        recorder(core::CheckpointBegun{protocol::Version{2}});
        recorder(save(load().job, 2));
      }
      if (step > 1) {
        evaluate(recorder, step);
      }
    }
    write(folder_ / "samples/step-3-notes.jsonl", "the user's");
  }

  static std::string rows_of(int version, double reward = 0) {
    return fmt::format(R"({{"version": {0}, "set": "ab", "reward/mean": {1}}}
{{"version": {0}, "set": "a", "reward/mean": {1}}}
)",
                       version, reward);
  }

  std::set<std::string> names_in(const char* folder) const {
    std::set<std::string> names;
    for (const fs::path& file : fs::directory_iterator(folder_ / folder)) {
      names.insert(file.filename());
    }
    return names;
  }

  void expect_nothing_above_step_two() const {
    EXPECT_THAT(names_in("samples"), ElementsAre("eval-2-a-0.jsonl", "eval-2-ab-0.jsonl", "rolled-back",
                                                 "step-1.jsonl", "step-2.jsonl", "step-3-notes.jsonl"));
    EXPECT_THAT(names_in("samples/rolled-back"),
                ElementsAre("eval-3-a-0.jsonl", "eval-3-ab-0.jsonl", "step-3.jsonl"));
    EXPECT_EQ(read("eval.jsonl"), rows_of(2));
    EXPECT_EQ(events("eval").size(), 4);
  }
};

TEST_F(Retraction, FollowsAResume) {
  run_script(evaluated(), [&](auto&, Recorder& recorder) { run_three_steps(recorder); });
  EXPECT_EQ(read("eval.jsonl"), rows_of(2) + rows_of(3));
  run(evaluated(), 2);
  expect_nothing_above_step_two();
  run_script(evaluated(), [&](auto&, Recorder& recorder) { evaluate(recorder, 2, 1); });
  EXPECT_EQ(read("eval.jsonl"), rows_of(2, 1));
  run_script(evaluated(), [&](auto&, Recorder& recorder) {
    recorder(core::EvalRecord{protocol::Version{2}, "added"});
    evaluate(recorder, 2);
  });
  EXPECT_EQ(read("eval.jsonl"), "{\"version\": 2, \"set\": \"added\"}\n" + rows_of(2));
}

TEST_F(Retraction, FollowsARollBack) {
  run_script(evaluated(), [&](auto&, Recorder& recorder) {
    run_three_steps(recorder);
    recorder(core::RecoveryRecord{core::Remedy::roll_back, {}, protocol::Version{2}});
  });
  expect_nothing_above_step_two();
}

TEST_F(Retraction, LeavesNothingOfAnotherJobsVersionZero) {
  run_script(evaluated(), [&](auto&, Recorder& recorder) { evaluate(recorder, 0); });
  EXPECT_EQ(run({"seed=1"}).status, 0);
  EXPECT_EQ(read("eval.jsonl"), "");
  EXPECT_THAT(names_in("samples"), ElementsAre("rolled-back"));
}

TEST_F(Retraction, SparesAFileOfTheUsersThatHasTheLogsName) {
  const std::string data = R"({"version": 3, "prompt": "with no line end"})";
  run({}, 0);
  write(folder_ / "eval.jsonl", data);
  expect_refused(evaluated(), HasSubstr("eval.jsonl is where the results of evaluations go"));
  EXPECT_EQ(run().status, 0);
  EXPECT_EQ(read("eval.jsonl"), data);
}

}  // namespace
}  // namespace baton::coordinator

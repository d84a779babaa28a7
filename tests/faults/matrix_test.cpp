// Each role, at each phase, with each fault from the job file.

#include <gmock/gmock.h>

#include "tests/faults/judge.hpp"
#include "tests/faults/rehearsal.hpp"

namespace baton::faults {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

const Words kRoles{"worker", "engine", "trainer", "task"};
const Words kActions{"fail", "crash", "hang"};
const Words kUpdate{"pause", "flush", "restore", "copy", "finalize", "verify", "continue_generation"};
const Words kPhases{"take_prompts",
                    "generate",
                    "score",
                    "sleep",
                    "train",
                    "wake",
                    "pause",
                    "flush",
                    "restore",
                    "copy",
                    "finalize",
                    "verify",
                    "continue_generation",
                    "checkpoint"};

bool among(const Words& words, const std::string& word) { return std::ranges::count(words, word) > 0; }

bool has_work(const std::string& role, const std::string& phase) {
  if (role == "task") {
    return among({"take_prompts", "score"}, phase);
  }
  if (role == "trainer") {
    return among({"train", "checkpoint", "sleep", "wake", "copy"}, phase);
  }
  return among(kUpdate, phase) || among({"sleep", "wake", "generate"}, phase);
}

/// The policy of `update.on_failure: retry`, where each device has an engine and a trainer rank.
std::string remedy_for(const std::string& role, const std::string& phase, const std::string& action) {
  if (role == "task") {
    return action == "fail" ? "stop" : "restart";
  }
  if (role == "trainer") {
    if (action == "fail" && among({"copy", "checkpoint"}, phase)) {
      return phase == "copy" ? "retry" : "stop";
    }
    return "roll_back";
  }
  // A worker that hangs in a phase of its own still keeps that phase's deadline. Elsewhere it is frozen.
  const bool in_own_phase = among(kUpdate, phase) || among({"sleep", "wake"}, phase);
  if (role == "worker" && (action == "crash" || (action == "hang" && !in_own_phase))) {
    return "roll_back";
  }
  return among(kUpdate, phase) && (role == "worker" || action == "fail") ? "retry" : "restart";
}

std::vector<Cell> cells_of(const Words& roles, const Words& phases, const Words& actions) {
  std::vector<Cell> cells;
  for (const std::string& role : roles) {
    for (const std::string& phase : phases) {
      for (const std::string& action : actions) {
        if (action != "fail" || has_work(role, phase)) {
          cells.push_back({role, phase, action, remedy_for(role, phase, action)});
        }
      }
    }
  }
  return cells;
}

class EveryPhase : public testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(EveryPhase, EndsAsThePolicySays) {
  const auto& [role, action] = GetParam();
  Words phases = kPhases;
  std::erase(phases, "restore");
  rehearse(cells_of({role}, phases, {action}), {}, action == "hang" ? kShortDeadlines : Words{});
}

INSTANTIATE_TEST_SUITE_P(Full, EveryPhase,
                         testing::Combine(testing::ValuesIn(kRoles), testing::ValuesIn(kActions)),
                         [](const auto& test) { return get<0>(test.param) + "_" + get<1>(test.param); });

TEST(FullMatrix, EveryFaultAtRestoreEndsAsThePolicySays) {
  rehearse(cells_of(kRoles, {"restore"}, kActions), kInt4, kShortDeadlines);
}

TEST(Matrix, AFailureIsRefusedForARoleWithNoWorkInThePhase) {
  const Job job;
  for (const std::string& role : kRoles) {
    for (const std::string& phase : kPhases) {
      if (!has_work(role, phase)) {
        const Outcome outcome = job.command("run", {faults_for({{role, phase, "fail"}})});
        EXPECT_EQ(outcome.status, 2) << outcome.output;
        EXPECT_THAT(outcome.output, HasSubstr("faults[0]"));
      }
    }
  }
  EXPECT_FALSE(std::filesystem::exists(job.run_dir()));
}

TEST(Matrix, ACrashOfEachRoleIsNoticedWithoutADeadlineAndMended) {
  const std::vector<Cell> cells = cells_of(kRoles, {"copy"}, {"crash"});
  const std::vector<Events> aftermaths = rehearse(cells);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const Event notice = select(aftermaths[i], "recovery").at(0);
    EXPECT_THAT(notice.text("reason"), Not(HasSubstr("waited")));
    report_seconds(cells[i].role + "_crash_noticed", notice.t - aftermaths[i].front().t);
  }
}

TEST(Matrix, ASampleOfOtherFaultsEndsAsThePolicySays) {
  rehearse({{"worker", "finalize", "fail", "retry"},
            {"worker", "verify", "hang", "retry"},
            {"worker", "finalize", "drop", "retry"},
            {"trainer", "copy", "corrupt", "retry"},
            {"trainer", "copy", "hang", "roll_back"},
            {"engine", "generate", "hang", "restart"}},
           {}, kShortDeadlines);
}

TEST(FullMatrix, GarbledAndLostAnswersOfEachRoleAreMended) {
  rehearse({{"worker", "copy", "corrupt", "retry"},
            {"worker", "copy", "drop", "retry"},
            {"engine", "finalize", "corrupt", "retry"},
            {"engine", "generate", "corrupt", "restart"},
            {"engine", "generate", "drop", "restart"},
            {"trainer", "copy", "drop", "retry"},
            {"trainer", "train", "corrupt", "roll_back"},
            {"trainer", "sleep", "drop", "roll_back"},
            {"task", "score", "corrupt", "restart"},
            {"task", "take_prompts", "drop", "restart"}},
           {}, kShortDeadlines);
}

TEST(FullMatrix, ADelayOfAnyRoleOnlyCostsItsTime) {
  const std::vector<Cell> cells{
      {"worker", "copy", "delay", "none"},        {"worker", "generate", "delay", "none"},
      {"engine", "pause", "delay", "none"},       {"engine", "generate", "delay", "none"},
      {"trainer", "train", "delay", "none"},      {"trainer", "copy", "delay", "none"},
      {"trainer", "checkpoint", "delay", "none"}, {"task", "score", "delay", "none"}};
  for (const Events& aftermath : rehearse(cells)) {
    EXPECT_THAT(select(aftermath, "recovery"), IsEmpty());
    EXPECT_GT(aftermath.back().t - aftermath.front().t, 0.4) << aftermath.front();
  }
}

TEST(FullMatrix, AnErrorOrAKillInRestoreCopyOrFinalizeIsPromptAndNoHalfUpdatedEngineGenerates) {
  std::vector<Cell> cells = cells_of({"worker"}, {"restore", "copy", "finalize"}, {"fail"});
  std::ranges::copy(cells_of({"worker"}, {"restore", "copy", "finalize"}, {"crash"}),
                    std::back_inserter(cells));
  for (const Events& aftermath : rehearse(cells, kInt4)) {
    EXPECT_THAT(select(aftermath, "recovery").at(0).text("reason"), Not(HasSubstr("waited")));
  }
}

TEST(FullMatrix, EachKindOfWorkerIsMendedUnderSeparatePlacement) {
  rehearse({{"worker", "copy", "crash", "restart", 0},
            {"worker", "generate", "hang", "restart", 0},
            {"worker", "train", "crash", "roll_back", 1},
            {"worker", "copy", "hang", "roll_back", 1},
            {"trainer", "copy", "crash", "roll_back", 1},
            {"engine", "finalize", "crash", "restart", 0}},
           {.overrides = {"cluster.devices=2", "cluster.placement=separate"}}, kShortDeadlines);
}

TEST(FullMatrix, AnEngineOfTwoRanksAndAnFsdp2TrainerAreMendedAsWholes) {
  rehearse({{"worker", "finalize", "fail", "retry", 1},
            {"engine", "generate", "crash", "restart", 1},
            {"engine", "copy", "crash", "restart", 0},
            {"trainer", "train", "crash", "roll_back", 1}},
           {.overrides = {"cluster.devices=2", "engine.parallel={tp: 2}", "trainer.sharding=fsdp2"},
            .engine_ranks = 2});
}

TEST(FullMatrix, UnderHaltAFaultOfAnyRoleStopsTheJobAndNoTokenFollows) {
  const std::vector<Cell> cells{{"worker", "finalize", "fail"},
                                {"engine", "generate", "crash"},
                                {"trainer", "train", "hang"},
                                {"task", "score", "crash"}};
  const Words causes{"worker 0 failed in phase finalize of version 2", "engine 0 was killed by signal 9",
                     "for trainer 0 in phase", "the task process was killed by signal 9"};
  Job job({}, {faults_for(cells), "update.on_failure=halt", "schedule.checkpoint_every=1",
               "trainer.timeout=15s"});
  for (const std::string& cause : causes) {
    const Outcome outcome = job.run();
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output, HasSubstr(cause));
    EXPECT_EQ(select(job.events(), "step").back().number("step"),
              select(job.events(), "fault").back().number("version") - 1);
    EXPECT_FALSE(std::filesystem::exists(job.run_dir() / "model"));
  }
  job.run();
  EXPECT_EQ(select(job.events(), "fault").size(), cells.size());
  EXPECT_THAT(select(job.events(), "recovery"), IsEmpty());
  expect_as_if_unbroken(job);
}

}  // namespace
}  // namespace baton::faults

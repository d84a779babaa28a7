// The test itself kills or freezes a process of a running job.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <csignal>
#include <thread>

#include "tests/faults/judge.hpp"

namespace baton::faults {
namespace {

using testing::HasSubstr;

constexpr const char* kWorker1 = "baton-worker --index 1 ";

/// Lets a held job run on to the end of a later step.
void advance_to(Job& job, int step) {
  job.hold_after(step);
  job.await_event("step", fmt::format(R"({{"step": {}}})", step));
  job.await_held();
}

/// Until `baton status` shows engine 1 started, with no version and a shut gate.
void await_replacement(Job& job, int restarts) {
  const auto ready = testing::ContainsRegex(fmt::format(" 1 +1 +- +idle +- +shut +{}", restarts));
  job.await("the replacement to be ready", [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return testing::Value(job.status().output, ready);
  });
}

Event kill_and_await_recovery(Job& job, pid_t victim, const std::string& name) {
  const double killed = now();
  ::kill(victim, SIGKILL);
  Event recovery = job.await_event("recovery");
  report_seconds(name + "_kill_noticed", recovery.t - killed);
  return recovery;
}

std::vector<std::int64_t> engines_of_step(Job& job, int step) {
  std::vector<std::int64_t> engines;
  for (const Event& samples : select(job.events(), "samples", fmt::format(R"({{"step": {}}})", step))) {
    engines.push_back(samples.number("engine"));
  }
  std::ranges::sort(engines);
  return engines;
}

TEST(Replacement, OneEngineGeneratesWhileTheOtherIsReplacedAndTheReplacementPassesTheGateFirst) {
  Job job(kTwoEngines, {"faults=[{role: engine, worker: 1, at: generate, version: 3, action: hang}]"});
  job.hold_after(6);
  job.start();
  // So it dies with its share of step 3 in flight.
  job.await_event("fault");
  const std::string engine = "worker-1 1 ";
  EXPECT_TRUE(kill_and_await_recovery(job, job.process(engine), "engine")
                  .is("recovery", R"({"action": "restart", "role": "engine", "index": 1})"));
  // However quickly the replacement starts, it is not ready before the test lets it be.
  pid_t replacement = 0;
  job.await("a new engine", [&] {
    for (const auto& [pid, command] : job.processes()) {
      replacement = command.ends_with(engine) ? pid : replacement;
    }
    return replacement != 0;
  });
  ::kill(replacement, SIGSTOP);
  advance_to(job, 6);
  ::kill(replacement, SIGCONT);
  await_replacement(job, 1);
  job.release();
  ASSERT_EQ(job.finish().status, 0);

  for (int step = 3; step <= 7; ++step) {
    EXPECT_THAT(engines_of_step(job, step), testing::ElementsAre(0, 0)) << "step " << step;
  }
  EXPECT_THAT(engines_of_step(job, 8), testing::ElementsAre(0, 1));
  EXPECT_EQ(select(job.events(), "phase", R"({"worker": 1, "version": 7, "phase": "verify"})").size(), 1);
  expect_as_if_unbroken(job);
}

TEST(FullReplacement, AWorkerKilledOnceIsReplacedAndOneKilledEachTimeIsRetired) {
  constexpr int kRestarts = 2;
  Job job(kTwoEngines, {fmt::format("recovery.max_restarts={}", kRestarts)});
  int step = 1;
  job.hold_after(step);
  job.start();
  job.await_held();
  for (int kill = 0; kill < kRestarts; ++kill) {
    EXPECT_EQ(kill_and_await_recovery(job, job.process(kWorker1), "worker").text("action"), "restart");
    await_replacement(job, kill + 1);
    advance_to(job, step += 2);
    EXPECT_THAT(engines_of_step(job, step + 1), testing::ElementsAre(0, 1));
  }
  EXPECT_TRUE(kill_and_await_recovery(job, job.process(kWorker1), "worker")
                  .is("recovery", R"({"action": "retire", "role": "engine", "index": 1})"));
  job.release();
  ASSERT_EQ(job.finish().status, 0);
  EXPECT_THAT(engines_of_step(job, kSteps), testing::ElementsAre(0));
  expect_promises_kept(job);
  // From here on one engine has all the prompts in one batch, which may round differently.
  const std::string last_served = fmt::format(R"({{"worker": 1, "version": {}}})", step);
  EXPECT_EQ(select(job.events(), "update", last_served).at(0).text("digest"),
            select(unbroken(kTwoEngines).events, "update", last_served).at(0).text("digest"));
}

TEST(FullReplacement, TheJobFailsWhenTooFewEnginesAreLeft) {
  Job job({}, {"recovery.max_restarts=0", "faults=[{role: engine, at: copy, version: 2, action: crash}]"});
  const Outcome outcome = job.run();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, HasSubstr("recovery.min_engines"));
  EXPECT_THAT(outcome.output, HasSubstr("engine 0 was killed by signal 9"));
  expect_promises_kept(job);
}

TEST(Replacement, AWorkerFrozenInAnUpdateIsNamedWithItsPhaseByStatusAndByTheDeadline) {
  // The rehearsed hang keeps the worker in the phase until the signal has come.
  Job job({}, {"faults=[{at: copy, version: 2, action: hang}]", "update.timeout=10s"});
  job.start();
  job.await_event("fault");
  ::kill(job.process("baton-worker "), SIGSTOP);
  const std::string awaited = "worker 0 in phase copy of version 2";
  job.await("`baton status` to name the worker",
            [&] { return job.status().output.find(awaited) != std::string::npos; });
  std::cout << job.status().output;
  EXPECT_THAT(job.await_event("recovery").text("reason"), HasSubstr("for " + awaited));
  job.finish();
  expect_as_if_unbroken(job);
}

}  // namespace
}  // namespace baton::faults

// An asynchronous job, whose weights depend on timing. So it is held to its promises, and to no other run.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <csignal>

#include "tests/faults/judge.hpp"

namespace baton::faults {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

TEST(Streaming, AKilledJobGoesOnWithTheGroupsThatWereInFlight) {
  Job job({.overrides = {"cluster.devices=2", "cluster.placement=separate", "cluster.offload=auto",
                         "rollout.filter=equal_rewards", "schedule.checkpoint_every=10"},
           .max_staleness = 2});
  const Words evaluated{fmt::format("eval={{every: 11, sets: [{{name: held, path: {}}}]}}",
                                    (job.folder() / "prompts.jsonl").string())};
  const fs::path samples = job.run_dir() / "samples";
  job.hold_after(12);
  job.start(evaluated);
  job.await_event("step", R"({"step": 12})");
  job.signal(SIGKILL);
  ASSERT_EQ(job.finish().status, -SIGKILL);
  ASSERT_GT(select(job.events(), "checkpoint").at(0).number("carried"), 0);
  EXPECT_THAT(read_file(job.run_dir() / "eval.jsonl"), HasSubstr(R"("version": 11)"));

  // Rewards are still held, so no step can come again yet.
  job.start(evaluated);
  EXPECT_EQ(job.await_event("start").number("version"), 10);
  EXPECT_THAT(read_file(job.run_dir() / "eval.jsonl"), testing::Not(HasSubstr(R"("version": 11)")));
  EXPECT_TRUE(fs::exists(samples / "step-10.jsonl"));
  for (const char* name : {"step-11.jsonl", "step-12.jsonl", "eval-11-held-0.jsonl"}) {
    EXPECT_FALSE(fs::exists(samples / name));
    EXPECT_TRUE(fs::exists(samples / "rolled-back" / name));
  }
  job.release();
  // Only the checkpoint can have given it tokens of an earlier version than its own.
  EXPECT_LT(job.await_event("step").numbers("versions").at(0), 10);
  const Outcome outcome = job.finish();
  ASSERT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, HasSubstr("eval held, version 30"));
  EXPECT_EQ(std::ranges::count(read_file(job.run_dir() / "eval.jsonl"), '\n'), 4);
  EXPECT_EQ(expect_promises_kept(job).rows.size(), kSteps * kPromptsPerStep);
}

}  // namespace
}  // namespace baton::faults

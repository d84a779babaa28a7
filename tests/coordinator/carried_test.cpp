#include "tests/coordinator/scripted_runs.hpp"

namespace baton::coordinator {
namespace {

/// An asynchronous job that has failed after step 3, with two groups in its checkpoint of step 2.
class Carried : public ScriptedRuns {
 protected:
  void SetUp() override {
    ScriptedRuns::SetUp();
    run(stale_, 3);
    file_ = folder_ / "checkpoints/baton-step-2/baton-carried-groups";
  }

  Overrides stale_{"schedule.max_staleness=1"};
  fs::path file_;
};

TEST_F(Carried, GroupsComeBackExactlyHoweverOftenTheJobStarts) {
  const core::Checkpoint saved = save(load(stale_).job, 2);
  ASSERT_EQ(saved.carried.size(), 2);
  for (int start = 0; start < 2; ++start) {
    EXPECT_EQ(RunFolder(load(stale_)).history().checkpoint, saved);
    run_script(stale_, [&](RunFolder& folder, Recorder& recorder) {
      EXPECT_EQ(folder.history().checkpoint, saved);
      recorder(protocol::Fault{});
    });
  }
}

TEST_F(Carried, TokensOfOtherSamplingSettingsAreNeverUsed) {
  stale_.emplace_back("rollout.temperature=0.5");
  for (int start = 0; start < 2; ++start) {
    const Outcome outcome = run_script(stale_, [](RunFolder& folder, Recorder&) {
      const protocol::CarriedGroup& group = folder.history().checkpoint->carried.at(0);
      EXPECT_EQ(group.position, 23);
      EXPECT_FALSE(group.begun);
      EXPECT_EQ(group.samples.at(0).prompt.size(), 2);
      EXPECT_THAT(group.samples.at(0).response, IsEmpty());
      EXPECT_EQ(group.samples.at(0).finish, protocol::Finish::unfinished);
    });
    EXPECT_THAT(outcome.text, HasSubstr("are sampled anew"));
  }
  run(stale_, 4);
  EXPECT_THAT(run(stale_).text, Not(HasSubstr("are sampled anew")));
}

TEST_F(Carried, ALaterCheckpointWithNoneHasNoFile) {
  EXPECT_EQ(run(stale_).status, 0);
  EXPECT_FALSE(fs::exists(folder_ / "checkpoints/baton-step-5" / file_.filename()));
  stale_.emplace_back("schedule.steps=6");
  EXPECT_THAT(RunFolder(load(stale_)).history().checkpoint->carried, IsEmpty());
}

TEST_F(Carried, DamageIsRefusedWithItsCause) {
  const std::string whole = read(file_);
  const std::string damaged = "the checkpoint of step 2 is damaged: " + file_.string();
  for (const std::size_t byte : {std::size_t{0}, whole.size() / 2, whole.size() - 1}) {
    std::string flipped = whole;
    flipped[byte] ^= 1;
    write(file_, flipped);
    expect_refused(stale_, HasSubstr(damaged + " does not match its checksum"));
  }
  write(file_, whole.substr(0, 9));
  expect_refused(stale_, HasSubstr(damaged + " has 9 bytes, not " + std::to_string(whole.size())));
  fs::remove(file_);
  expect_refused(stale_, HasSubstr(damaged + " is missing"));
  write(file_, whole);
  EXPECT_EQ(run(stale_).status, 0);
}

}  // namespace
}  // namespace baton::coordinator

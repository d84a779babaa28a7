#include "process/children.hpp"

#include "process/companion.hpp"
#include "process/lineage.hpp"
#include "tests/process/family.hpp"

namespace baton::process {
namespace {

class ChildrenTest : public testing::Test {
 protected:
  ChildId spawn(const Command& command) {
    return children.spawn(command, [this](Exit exit) { exits.push_back(std::move(exit)); });
  }

  void await(const std::function<bool()>& done) {
    loop.set_alarm(std::chrono::steady_clock::now() + kPatience,
                   [] { throw std::runtime_error("it never happened"); });
    loop.run_until(done);
  }

  void dismiss(ChildId child) {
    bool gone = false;
    children.dismiss(child, [&] { gone = true; });
    EXPECT_FALSE(gone);
    await([&] { return gone; });
  }

  Family ours;
  Family theirs;
  std::vector<Exit> exits;
  Loop loop;
  Children children{loop};
};

TEST(Companions, OneThatWasMadeBeforeOutlivesTheChildren) {
  const Companion echo({"sh", "-c", "cat >&0"});
  {
    Loop loop;
    Children children(loop);
    children.spawn({.arguments = {"sleep", "600"}}, [](const Exit& /*exit*/) {});
  }
  echo.say("still here");
  EXPECT_EQ(echo.listen(kPatience), "still here");
  echo.say_no_more();
  EXPECT_EQ(echo.listen(kPatience), std::nullopt);
}

TEST_F(ChildrenTest, AnExitSaysWhetherASignalCausedIt) {
  spawn({.arguments = {"sh", "-c", "exit 3"}});
  await([&] { return exits.size() == 1; });
  children.signal(spawn({.arguments = {"sleep", "600"}}), SIGKILL);
  await([&] { return exits.size() == 2; });
  EXPECT_EQ(exits[0].how, "exited with status 3");
  EXPECT_FALSE(exits[0].killed);
  EXPECT_EQ(exits[1].how, "was killed by signal 9 (Killed)");
  EXPECT_TRUE(exits[1].killed);
}

TEST_F(ChildrenTest, AChildFreezesAndThawsWithItsGroupAndHasNotExited) {
  const ChildId child = spawn(ours.head());
  const std::vector<pid_t> members = ours.members();
  children.signal(child, SIGSTOP);
  EXPECT_TRUE(eventually([&] { return state_of(members[0]) == 'T' && state_of(members[1]) == 'T'; }));
  children.signal(child, SIGCONT);
  EXPECT_TRUE(eventually([&] { return state_of(members[0]) == 'S' && state_of(members[1]) == 'S'; }));
  dismiss(child);
  EXPECT_TRUE(exits.empty());
}

TEST_F(ChildrenTest, DismissingAFrozenChildEndsAllItsDescendantsAndNoOthers) {
  const ChildId child = spawn(ours.head());
  spawn(theirs.head());
  ASSERT_EQ(ours.running() + theirs.running(), 8);
  children.signal(child, SIGSTOP);
  dismiss(child);
  for (const pid_t pid : ours.members()) {
    EXPECT_EQ(state_of(pid), std::nullopt);
  }
  EXPECT_EQ(theirs.running(), 4);
  EXPECT_TRUE(exits.empty());
}

TEST_F(ChildrenTest, TheOrphansOfTwoChildrenThatHaveExitedAreToldApart) {
  const ChildId first = spawn(ours.head("exit"));
  const ChildId second = spawn(theirs.head("exit"));
  await([&] { return exits.size() == 2; });
  ASSERT_EQ(ours.running() + theirs.running(), 6);
  dismiss(first);
  EXPECT_EQ(ours.running(), 0);
  EXPECT_EQ(theirs.running(), 3);
  dismiss(second);
  EXPECT_EQ(theirs.running(), 0);
}

TEST_F(ChildrenTest, AChildThatKeepsForkingIsStillEnded) {
  const ChildId child =
      spawn(ours.head("for i in $(seq 300); do (setsid sleep 600 &); done; exec sleep 600"));
  ours.members();
  dismiss(child);
  EXPECT_EQ(std::ranges::count(take_census(), ::getpid(), &Process::parent), 0);
}

TEST_F(ChildrenTest, AHandleThatIsSpentTouchesNoLaterChild) {
  const ChildId old = spawn({.arguments = {"true"}});
  int gone = 0;
  children.dismiss(old, [&] { ++gone; });
  children.dismiss(old, [&] { ++gone; });
  await([&] { return gone == 2; });
  spawn(theirs.head());
  ASSERT_EQ(theirs.running(), 4);
  children.signal(old, SIGKILL);
  dismiss(old);
  EXPECT_EQ(theirs.running(), 4);
  EXPECT_TRUE(exits.empty());
}

TEST_F(ChildrenTest, TheEndOfAllLeavesNoDescendant) {
  spawn(ours.head());
  ASSERT_EQ(ours.running(), 4);
  children.end_all(std::chrono::milliseconds(10));
  EXPECT_EQ(ours.running(), 0);
  EXPECT_TRUE(exits.empty());
}

TEST(Lineage, IsAboveItsBranchesAndTheirsAlone) {
  const Lineage job = Lineage::fresh();
  const Lineage last = job.branch(Lineage::kBranches);
  EXPECT_TRUE(job.is_above(job.branch(1)));
  EXPECT_TRUE(job.is_above(last.branch(Lineage::kBranches)));
  EXPECT_TRUE(job.branch(1).is_above(job.branch(1).branch(Lineage::kBranches)));
  EXPECT_FALSE(job.is_above(job));
  EXPECT_FALSE(last.is_above(job));
  EXPECT_FALSE(job.branch(1).is_above(job.branch(2)));
  EXPECT_FALSE(last.branch(1).is_above(last.branch(2)));
  EXPECT_FALSE(last.branch(1).can_branch());
  EXPECT_FALSE(job.is_above(Lineage::fresh().branch(1)));
}

}  // namespace
}  // namespace baton::process

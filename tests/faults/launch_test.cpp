// What a job starts, shares with other jobs, and leaves behind.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <csignal>

#include "tests/faults/judge.hpp"

namespace baton::faults {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;

/// The private folder that a worker was given for its sockets.
fs::path socket_folder(const Job& job) {
  const std::string option = "--folder ";
  for (const auto& [pid, command] : job.processes()) {
    if (const std::size_t at = command.find(option); at != std::string::npos) {
      const std::string rest = command.substr(at + option.size());
      return rest.substr(0, rest.find(' '));
    }
  }
  throw std::runtime_error("no worker runs");
}

TEST(Launch, NothingOutlivesAKilledCoordinatorAndARelaunchWorks) {
  Job job({}, {"schedule.checkpoint_every=2"});
  write_file(job.folder() / "spawn", "");
  job.hold_after(3);
  job.start();
  job.await_held();
  Words shared;
  int reward_children = 0;
  for (const auto& [pid, command] : job.processes()) {
    std::ranges::copy(shared_memory_of(pid), std::back_inserter(shared));
    reward_children += command.starts_with("sleep") ? 1 : 0;
  }
  EXPECT_EQ(reward_children, 2);
  const fs::path sockets = socket_folder(job);

  job.signal(SIGKILL);
  const double killed = now();
  EXPECT_EQ(job.finish().status, -SIGKILL);
  report_seconds("all_gone_after_kill", now() - killed);
  EXPECT_FALSE(fs::exists(sockets));
  // Memory with no name goes with the last process that holds it. The journal's index is a file on disk.
  std::erase_if(shared, [&](const std::string& file) { return file.starts_with(job.run_dir().string()); });
  EXPECT_THAT(shared, testing::AllOf(Not(testing::IsEmpty()), testing::Each(testing::EndsWith("(deleted)"))));

  job.release();
  job.run();
  expect_as_if_unbroken(job);
}

TEST(FullLaunch, TwoJobsFromOneFileDoNotMeetAfterACrashOrUnderAVeryLongFolder) {
  const std::string long_name = std::string(200, 'a') + "/" + std::string(200, 'b');
  Job first({}, {"schedule.checkpoint_every=1"}, long_name);
  first.hold_after(1);
  first.start();
  first.await_held();
  first.signal(SIGKILL);
  first.finish();

  // Its other seed would show in the weights of the first, were anything to cross.
  Job second({}, {"seed=1"}, long_name);
  first.hold_after(2);
  second.hold_after(2);
  first.start();
  second.start();
  first.await_event("step");
  second.await_event("step");
  EXPECT_NE(socket_folder(first), socket_folder(second));
  first.release();
  second.release();
  EXPECT_EQ(first.finish().status, 0);
  EXPECT_EQ(second.finish().status, 0);
  expect_as_if_unbroken(first);
  expect_promises_kept(second);
  EXPECT_NE(select(second.events(), "update").back().text("digest"),
            select(first.events(), "update").back().text("digest"));
}

TEST(FullLaunch, TheStartUpDeadlineListsTheWorkerThatNeverCame) {
  Job job({}, {"cluster.devices=4", "cluster.placement=separate"});
  // `baton` takes its workers and its Python from its own folder. There, worker 3 never connects.
  fs::copy(programs() / "baton", job.folder());
  for (const std::string program : {"baton-worker", "python"}) {
    write_file(
        job.folder() / program,
        fmt::format("#!/bin/sh\ncase \"$*\" in '--index 3 '*) exec sleep 600 ;; esac\nexec '{}' \"$@\"\n",
                    (programs() / program).string()));
    fs::permissions(job.folder() / program, fs::perms::owner_all);
  }
  // The task process starts first, under the same deadline.
  Outcome outcome{};
  for (int seconds = 12; seconds < 200 && job.events().empty(); seconds *= 2) {
    job.start({fmt::format("cluster.startup_timeout={}s", seconds)}, job.folder() / "baton");
    outcome = job.finish();
  }
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.last_line(), HasSubstr("(cluster.startup_timeout) for worker 3 to connect"));
  EXPECT_THAT(outcome.last_line(), Not(testing::ContainsRegex("worker [012] to connect")));
}

}  // namespace
}  // namespace baton::faults

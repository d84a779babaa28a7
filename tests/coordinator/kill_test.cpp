#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <boost/json/parse.hpp>
#include <csignal>
#include <sstream>

#include "coordinator/status.hpp"
#include "tests/coordinator/scripted_runs.hpp"

namespace baton::coordinator {
namespace {

/// Whether the process has stopped at the start of a system call that may change a folder.
bool is_about_to_write(pid_t process) {
  static const std::set<long> kHarmless{
      SYS_read,   SYS_pread64,    SYS_close,      SYS_fstat, SYS_newfstatat, SYS_statx,        SYS_fcntl,
      SYS_lseek,  SYS_getdents64, SYS_readlinkat, SYS_fsync, SYS_fdatasync,  SYS_getpid,       SYS_geteuid,
      SYS_fchown, SYS_mmap,       SYS_munmap,     SYS_brk,   SYS_futex,      SYS_clock_gettime};
  __ptrace_syscall_info call{};
  ::ptrace(PTRACE_GET_SYSCALL_INFO, process, sizeof call, &call);
  if (call.op != PTRACE_SYSCALL_INFO_ENTRY || kHarmless.contains(static_cast<long>(call.entry.nr))) {
    return false;
  }
  return call.entry.nr != SYS_openat || (call.entry.args[2] & O_CREAT) != 0;
}

class Kills : public ScriptedRuns {
 protected:
  /// Runs the job under ptrace, and sends SIGKILL after that many writes. False if it ends before.
  bool kill_after(int writes, const job::LoadedJob& loaded) const {
    const pid_t process = start_process([&] {
      if (::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) {
        throw std::runtime_error("this test needs ptrace");
      }
      std::raise(SIGSTOP);
      play(loaded, steps_of(loaded.job));
      return 0;
    });
    int status = 0;
    while (::waitpid(process, &status, 0) == process && WIFSTOPPED(status)) {
      ::ptrace(PTRACE_SETOPTIONS, process, nullptr, PTRACE_O_TRACESYSGOOD);
      if (is_about_to_write(process) && writes-- == 0) {
        ::kill(process, SIGKILL);
        exit_status_of(process);
        return true;
      }
      ::ptrace(PTRACE_SYSCALL, process, nullptr, nullptr);
    }
    EXPECT_EQ(status, 0);
    return false;
  }

  /// The steps that count, with each `start` dropping those above its version.
  std::vector<std::int64_t> counted_steps() const {
    std::vector<std::int64_t> steps;
    std::int64_t saved = 0;
    std::istringstream lines(read("events.jsonl"));
    for (std::string line; std::getline(lines, line);) {
      const boost::json::value row = boost::json::parse(line);
      if (row.at("event") == "start") {
        EXPECT_EQ(row.at("version"), saved) << "a run starts from the last checkpoint in the log";
        std::erase_if(steps, [&](std::int64_t step) { return step > saved; });
      } else if (row.at("event") == "checkpoint") {
        saved = row.at("step").as_int64();
      } else if (row.at("event") == "step") {
        steps.push_back(row.at("step").as_int64());
      }
    }
    return steps;
  }

  /// Kills a run of 3 steps before each of its writes in turn, in the folder that `prepare` makes.
  void expect_to_resume_after_every_kill(Overrides overrides, const std::function<void()>& prepare,
                                         const std::function<void()>& check) {
    overrides.insert(overrides.end(), {"schedule.steps=3", "faults=[{at: copy, version: 1, action: fail}]"});
    const job::LoadedJob loaded = load(overrides);
    int writes = 0;
    for (prepare(); kill_after(writes, loaded) && !HasFailure(); ++writes, prepare()) {
      SCOPED_TRACE(writes);
      if (fs::exists(folder_ / "lock")) {
        EXPECT_THAT(status_report(folder_, false), Not(HasSubstr("running")));
      }
      if (const auto checkpoint = RunFolder(loaded).history().checkpoint;
          checkpoint && checkpoint->version == protocol::Version{2}) {
        EXPECT_EQ(checkpoint->carried.size(), loaded.job.schedule.max_staleness > 0 ? 2 : 0);
      }
      const Outcome outcome = run(overrides);
      EXPECT_EQ(outcome.status, 0) << outcome.text;
      EXPECT_THAT(counted_steps(), ElementsAre(1, 2, 3));
      EXPECT_LE(events("fault").size(), 1);
      EXPECT_THAT(checkpoints(), ElementsAre("baton-step-3"));
      EXPECT_EQ(read("model/weights"), "3");
      EXPECT_THAT(status_report(folder_, false),
                  testing::StartsWith("done\nstep 3, last checkpoint at step 3"));
      check();
      fs::remove_all(folder_);
    }
    EXPECT_GT(writes, 50);
  }
};

TEST_F(Kills, ANewJobResumesAfterAKillAtAnyWrite) {
  expect_to_resume_after_every_kill({"schedule.max_staleness=1"}, [] {}, [] {});
}

TEST_F(Kills, SoDoesAFinishedJobThatIsGivenMoreStepsAndItsModelIsKept) {
  run({"schedule.steps=2"});
  fs::rename(folder_, root_ / "shorter");
  expect_to_resume_after_every_kill(
      {}, [&] { fs::copy(root_ / "shorter", folder_, fs::copy_options::recursive); },
      [&] { EXPECT_EQ(read("model-step-2/weights"), "2"); });
}

}  // namespace
}  // namespace baton::coordinator

#include "coordinator/status.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include <boost/json/parse.hpp>
#include <csignal>

#include "coordinator/commands.hpp"
#include "protocol/network.hpp"
#include "tests/coordinator/scripted_runs.hpp"

namespace baton::coordinator {
namespace {

namespace json = boost::json;
using namespace std::chrono_literals;
using protocol::PeerRole;
using protocol::Version;
using testing::StartsWith;

class Status : public ScriptedRuns {
 protected:
  void TearDown() override {
    kill_the_job();
    ScriptedRuns::TearDown();
  }

  static core::Snapshot snapshot() {
    return {"update",
            Version{4},
            Version{2},
            {{0, 0, std::nullopt, "idle", Version{4}, true, 0},
             {1, 1, std::nullopt, "copy", std::nullopt, false, 2},
             {2, std::nullopt, 0, "idle", std::nullopt, false, 0}},
            {{{PeerRole::worker, 1},
              "in phase copy of version 4",
              protocol::Clock::now() - 7s,
              60s,
              "update.timeout"}}};
  }

  /// Starts a process whose job stays in the update of version 4.
  void start_a_job() {
    job_ = start_process([&] {
      const job::LoadedJob loaded = load();
      play(loaded, [&](RunFolder& folder, Recorder& recorder) {
        steps_of(loaded.job, 3)(folder, recorder);
        folder.show(snapshot());
        while (true) {
          ::pause();
        }
      });
      return 0;
    });
    ASSERT_TRUE(eventually([&] { return read("status.json").find("copy") != std::string::npos; }));
  }

  void kill_the_job() {
    if (job_ != 0) {
      ::kill(job_, SIGKILL);
      exit_status_of(std::exchange(job_, 0));
    }
  }

  static bool eventually(const std::function<bool()>& condition) {
    for (int tries = 0; tries < 6000 && !condition(); ++tries) {
      std::this_thread::sleep_for(10ms);
    }
    return condition();
  }

  std::string text() const { return status_report(folder_, false); }
  json::value report() const { return json::parse(status_report(folder_, true)); }

  pid_t job_ = 0;
};

TEST_F(Status, ARunningJobShowsItsWorkersAndWhomItAwaits) {
  start_a_job();
  EXPECT_THAT(text(), StartsWith(fmt::format(R"(running on {} (pid {}))", protocol::this_host(), job_)));
  EXPECT_THAT(text(), HasSubstr(R"(
step 3, last checkpoint at step 2
stage update of version 4

  worker  engine  trainer  phase  version  gate  restarts
       0       0        -  idle         4  open         0
       1       1        -  copy         -  shut         2
       2       -        0  idle         -  -            0

waiting for worker 1 in phase copy of version 4: )"));
  EXPECT_THAT(text(), EndsWith("s of 60s (update.timeout)"));
  EXPECT_EQ(report().at("workers").at(0), json::parse(R"({"worker": 0, "engine": 0, "trainer": null,
      "phase": "idle", "version": 4, "gate_open": true, "restarts": 0})"));
}

TEST_F(Status, AWaitGrowsAlsoWhileTheCoordinatorIsFrozen) {
  start_a_job();
  ::kill(job_, SIGSTOP);
  ::waitpid(job_, nullptr, WUNTRACED);
  const auto waited = [&] { return report().at("waits").at(0).at("waited_s").as_double(); };
  const double first = waited();
  EXPECT_GE(first, 7);
  EXPECT_TRUE(eventually([&] { return waited() > first + 0.1; }));
  EXPECT_EQ(report().at("state"), "running");
}

TEST_F(Status, AKilledJobHasNoOpenGateAndAwaitsNobody) {
  start_a_job();
  kill_the_job();
  EXPECT_THAT(text(), AllOf(StartsWith("killed\nstep 3, last checkpoint at step 2"), HasSubstr("shut"),
                            Not(HasSubstr("open")), Not(HasSubstr("waiting"))));
  EXPECT_EQ(report().at("workers").at(0).at("gate_open"), false);
}

TEST_F(Status, AResumeThatIsStillBeingCheckedShowsNothingOfTheKilledRun) {
  start_a_job();
  kill_the_job();
  job_ = start_process([&] {
    const RunFolder folder(load());
    return ::pause();
  });
  EXPECT_TRUE(
      eventually([&] { return text() == "running\nstep 3, last checkpoint at step 2\nstage preparing"; }));
}

TEST_F(Status, ASecondRunIsRefusedUntilTheFirstIsKilled) {
  start_a_job();
  EXPECT_THAT(run(),
              testing::FieldsAre(2, HasSubstr("run_dir: another job is running in " + folder_.string())));
  // No Python is installed beside this test, so the command refuses before it looks for one.
  EXPECT_THAT([&] { coordinator::run(load()); },
              testing::ThrowsMessage<job::BadInput>(HasSubstr("another job is running")));
  EXPECT_EQ(events("start").size(), 1);
  kill_the_job();
  EXPECT_EQ(run().status, 0);
}

TEST_F(Status, AChildOfTheCoordinatorDoesNotHoldItsLock) {
  run({}, 1);
  {
    const RunFolder folder(load());
    job_ = start_process(::pause);
  }
  EXPECT_EQ(run().status, 0);
}

// A status file with no lock behind it stands in for a job on a file system without locks.
TEST_F(Status, WhereLocksAreNotVisibleTheHeartbeatTellsALiveJob) {
  run_script({}, [](auto&, auto&) {});
  write(folder_ / "events.jsonl", "");
  std::string last_words;
  {
    StatusFile unseen(folder_, /*is_locked=*/false);
    EXPECT_THAT(text(), StartsWith("running"));
    EXPECT_THAT(run(), testing::FieldsAre(2, HasSubstr("another job is running")));
    last_words = read("status.json");
  }
  write(folder_ / "status.json", last_words);
  EXPECT_EQ(run().status, 0);
}

TEST_F(Status, AnEndedJobSaysHow) {
  run({}, 3);
  EXPECT_EQ(text(), "failed: the script failed\nstep 3, last checkpoint at step 2");
  fs::resize_file(folder_ / "events.jsonl", fs::file_size(folder_ / "events.jsonl") - 5);
  EXPECT_THAT(text(), StartsWith("failed: it could not write its end"));
  run_script({}, [](RunFolder& folder, Recorder& recorder) {
    folder.show(snapshot());
    recorder(step_record(3));
    recorder(core::RecoveryRecord{core::Remedy::roll_back, {PeerRole::trainer, 0}, Version{2}, "lost"});
    recorder(core::End{.failure = "stopped by SIGTERM", .signal = "SIGTERM"});
  });
  EXPECT_THAT(text(), AllOf(StartsWith("stopped: stopped by SIGTERM\nstep 2,"), Not(HasSubstr("open"))));
  run();
  EXPECT_EQ(text(), "done\nstep 5, last checkpoint at step 5");
  fs::remove_all(folder_ / "model");
  EXPECT_THAT(text(), StartsWith("done: its model is missing"));
}

TEST_F(Status, ABadFolderIsBadInput) {
  const auto is_refused = [](const char* message) {
    return testing::ThrowsMessage<job::BadInput>(HasSubstr(message));
  };
  const auto status = [&] { text(); };
  EXPECT_THAT(status, is_refused("is not a folder"));
  fs::create_directory(folder_);
  EXPECT_THAT(status, is_refused("has no run.json"));
  write(folder_ / "lock", "");
  EXPECT_THAT(text(), StartsWith("unfinished"));
  write(folder_ / "run.json", R"({"format": 3})");
  EXPECT_THAT(status, is_refused("Use a newer baton"));
}

}  // namespace
}  // namespace baton::coordinator

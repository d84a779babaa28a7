#include <sys/resource.h>

#include <csignal>

#include "tests/coordinator/scripted_runs.hpp"

namespace baton::coordinator {
namespace {

using protocol::Version;

/// A job that has failed after step 3, with a checkpoint of step 2.
class Damage : public ScriptedRuns {
 protected:
  void SetUp() override {
    ScriptedRuns::SetUp();
    run({}, 3);
  }
};

TEST_F(Damage, AJournalThatIsCutShortOrOverwrittenIsRefused) {
  const std::string whole = read("journal.sqlite");
  std::string other_position = whole;
  other_position.replace(whole.find(R"("position":32)"), 13, R"("position":48)");
  for (const std::string& damaged :
       {std::string(), whole.substr(0, 1), whole.substr(0, 50), whole.substr(0, whole.size() / 2),
        whole.substr(0, whole.size() - 1), std::string(whole.size(), 'x'), other_position}) {
    write(folder_ / "journal.sqlite", damaged);
    expect_refused({}, HasSubstr("journal.sqlite is damaged"));
  }
  write(folder_ / "journal.sqlite", whole);
  EXPECT_EQ(run().status, 0);
}

TEST_F(Damage, NoFlippedBitInTheJournalChangesWhatIsResumed) {
  const std::string whole = read("journal.sqlite");
  const core::Checkpoint saved = save(load().job, 2);
  const job::LoadedJob loaded = load();
  int refused = 0;
  for (std::size_t byte = 0; byte < whole.size(); byte += whole[byte] == 0 ? 13 : 3) {
    std::string damaged = whole;
    damaged[byte] = static_cast<char>(damaged[byte] ^ (1 << (byte % 8)));
    write(folder_ / "journal.sqlite", damaged);
    try {
      ASSERT_EQ(RunFolder(loaded).history().checkpoint, saved) << byte;
    } catch (const job::BadInput& error) {
      ASSERT_THAT(error.what(), HasSubstr("journal.sqlite")) << byte;
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST_F(Damage, ADeletedJournalNeverCostsTheCheckpoint) {
  fs::remove(folder_ / "journal.sqlite");
  expect_refused({}, HasSubstr("journal.sqlite is missing"));
  for (const char* file : {"run.json", "events.jsonl", "metrics.jsonl"}) {
    fs::remove(folder_ / file);
    expect_refused({}, HasSubstr("but no run that can be resumed"));
  }
}

TEST_F(Damage, AJournalFromAnOlderCopyIsRefused) {
  const std::string old = read("journal.sqlite");
  run({}, 4);
  write(folder_ / "journal.sqlite", old);
  expect_refused({},
                 HasSubstr("journal.sqlite is older than events.jsonl, which has a checkpoint of step 4"));
}

TEST_F(Damage, ACheckpointFileOfTheWrongSizeOrMissingIsNamed) {
  const fs::path file = folder_ / "checkpoints/baton-step-2/rank-0/optimizer";
  fs::resize_file(file, 7);
  expect_refused(
      {}, HasSubstr("the checkpoint of step 2 is damaged: " + file.string() + " has 7 bytes, not 200"));
  fs::remove(file);
  expect_refused({}, HasSubstr(file.string() + " is missing"));
}

TEST_F(Damage, ANewerOrUnreadableFormatIsRefused) {
  write(folder_ / "run.json", R"({"format": 3})");
  expect_refused({}, HasSubstr("is of format 3, and this baton reads formats up to 2"));
  for (const char* text : {"", "[]", R"({"format": "2"})", R"({"format": 0})"}) {
    write(folder_ / "run.json", text);
    expect_refused({}, HasSubstr("run.json is damaged"));
  }
}

TEST_F(Damage, ASaveThatLeftLessThanItReportedIsNotCommitted) {
  const Outcome outcome = run_script({}, [&](auto&, Recorder& recorder) {
    recorder(core::CheckpointBegun{Version{4}});
    const core::Checkpoint checkpoint = save(load().job, 4);
    fs::resize_file(folder_ / "checkpoints/baton-step-4/rank-0/weights", 1);
    recorder(checkpoint);
  });
  EXPECT_THAT(outcome.text, HasSubstr("the checkpoint of step 4 was not saved"));
  EXPECT_THAT(checkpoints(), ElementsAre("baton-step-2"));
  EXPECT_THAT(run().text, HasSubstr("resuming from the checkpoint of step 2"));
}

TEST_F(Damage, AJournalThatIsDamagedUnderARunningJobEndsItAndCostsNoCheckpoint) {
  const Outcome outcome = run_script({}, [&](RunFolder& folder, Recorder& recorder) {
    write(folder_ / "journal.sqlite", std::string(4096, 'x'));
    steps_of(load().job)(folder, recorder);
  });
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(events("end").back(), HasSubstr("journal.sqlite is damaged"));
  EXPECT_THAT(checkpoints(), ElementsAre("baton-step-2", "baton-step-4"));
}

// A limit on the size of files stands in for a full disk. As it grows, it stops one write after another.
TEST_F(Damage, AWriteThatFindsNoRoomNamesItsFileAndTheJobResumes) {
  const job::LoadedJob loaded = load();
  fs::copy(folder_, root_ / "copy", fs::copy_options::recursive);
  constexpr int kInTheJournal = 10;
  constexpr int kInALog = 11;
  std::set<int> failures;
  for (const bool from_the_start : {true, false}) {
    for (rlim_t bytes = 0; bytes < 12'000; bytes += bytes < 2000 ? 250 : 2500) {
      fs::remove_all(folder_);
      fs::copy(root_ / "copy", folder_, fs::copy_options::recursive);
      const int status = exit_status_of(start_process([&] {
        const auto fill_the_disk = [&] {
          std::signal(SIGXFSZ, SIG_IGN);
          const rlimit limit{bytes, bytes};
          ::setrlimit(RLIMIT_FSIZE, &limit);
        };
        if (from_the_start) {
          fill_the_disk();
        }
        try {
          play(loaded, [&](RunFolder& folder, Recorder& recorder) {
            fill_the_disk();
            steps_of(loaded.job)(folder, recorder);
          });
        } catch (const std::exception& error) {
          if (!testing::Value(error.what(), AllOf(HasSubstr(folder_), HasSubstr("File too large")))) {
            throw;
          }
          return testing::Value(error.what(), HasSubstr("journal.sqlite")) ? kInTheJournal : kInALog;
        }
        return 0;
      }));
      failures.insert(status);
      EXPECT_THAT(read("events.jsonl"), EndsWith("}\n")) << bytes;
      EXPECT_THAT(run().text, AllOf(HasSubstr("resuming from the checkpoint of step 2"), HasSubstr("done: ")))
          << bytes;
    }
  }
  EXPECT_THAT(failures, ElementsAre(kInTheJournal, kInALog));
}

}  // namespace
}  // namespace baton::coordinator

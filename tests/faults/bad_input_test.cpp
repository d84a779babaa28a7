// A run folder or its inputs are not as they should be. The cause is named, and the checkpoint stays whole.

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>

#include "tests/faults/judge.hpp"

namespace baton::faults {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

fs::path largest_file_in(const fs::path& folder) {
  fs::path largest;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file() && (largest.empty() || entry.file_size() > fs::file_size(largest))) {
      largest = entry;
    }
  }
  return largest;
}

/// Runs the job while `file` holds something else.
Outcome run_with(Job& job, const fs::path& file, const std::string& content) {
  const std::string original = read_file(file);
  write_file(file, content);
  Outcome outcome = job.run();
  write_file(file, original);
  std::cout << outcome.last_line() << '\n';
  return outcome;
}

TEST(BadInput, ASecondRunChangedDataAndADamagedCheckpointAreRefusedAndNothingIsLost) {
  Job job;
  job.hold_after(3);
  job.start();
  job.await_held();
  const Outcome second = job.command("run");
  EXPECT_EQ(second.status, 2);
  EXPECT_THAT(second.output, HasSubstr("another job is running in " + job.run_dir().string()));
  job.signal(SIGTERM);
  job.finish();
  job.release();

  const fs::path data = job.folder() / "prompts.jsonl";
  std::string rows = read_file(data);
  rows[rows.find_first_of("2468")] ^= 1;
  const Outcome changed = run_with(job, data, rows);
  EXPECT_EQ(changed.status, 2);
  EXPECT_THAT(changed.output, HasSubstr("data.path"));

  const fs::path stored = largest_file_in(job.run_dir() / "checkpoints");
  std::string bytes = read_file(stored);
  bytes.at(bytes.size() / 2) ^= 1;
  const Outcome damaged = run_with(job, stored, bytes);
  EXPECT_EQ(damaged.status, 2);
  EXPECT_THAT(damaged.last_line(), testing::AllOf(HasSubstr(stored.filename()), HasSubstr("damaged")));
  EXPECT_EQ(select(job.events(), "step").size(), 3);

  job.run();
  EXPECT_EQ(select(job.events(), "start").back().number("version"), 3);
  expect_as_if_unbroken(job);
}

TEST(FullBadInput, AFailedWriteOrAKillDuringASaveLeavesTheCheckpointBefore) {
  // With nothing offloaded, the checkpoint is the only file that the trainer writes.
  Job job({}, {"schedule.checkpoint_every=3", "cluster.offload=auto",
               "faults=[{role: trainer, at: checkpoint, version: 9, action: hang}]"});
  job.hold_after(4);
  job.start();
  job.await_held();
  const rlimit room{.rlim_cur = 1U << 20U, .rlim_max = 1U << 20U};
  ASSERT_EQ(::prlimit(job.process("baton._grpo"), RLIMIT_FSIZE, &room, nullptr), 0);
  job.release();
  const Outcome full = job.finish();
  std::cout << full.last_line() << '\n';
  EXPECT_EQ(full.status, 1);
  EXPECT_THAT(full.last_line(), testing::AllOf(HasSubstr("checkpoint"), HasSubstr("File too large")));

  job.start();
  EXPECT_EQ(job.await_event("start").number("version"), 3);
  job.await_event("fault");
  job.signal(SIGKILL);
  job.finish();

  job.run();
  EXPECT_EQ(select(job.events(), "start").back().number("version"), 6);
  EXPECT_EQ(std::ranges::distance(fs::directory_iterator(job.run_dir() / "checkpoints")), 1);
  expect_as_if_unbroken(job);
}

}  // namespace
}  // namespace baton::faults

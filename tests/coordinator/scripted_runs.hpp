#pragma once

#include <gmock/gmock.h>
#include <sys/types.h>

#include <functional>
#include <map>

#include "coordinator/recorder.hpp"

namespace baton::coordinator {

namespace fs = std::filesystem;
using Overrides = std::vector<std::string>;
using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

/// Runs jobs of 5 steps, with a checkpoint every 2, in a scratch folder. The run folder and the recorder are
/// the real ones. A script stands in for the core and for the trainer.
class ScriptedRuns : public testing::Test {
 protected:
  struct Outcome {
    /// As the program would exit.
    int status;
    /// All that was printed, and last the error.
    std::string text;
  };
  using Script = std::function<void(RunFolder&, Recorder&)>;

  void SetUp() override;
  void TearDown() override { fs::remove_all(root_); }

  job::LoadedJob load(const Overrides& overrides = {}) const;

  /// Goes on from the checkpoint to the end, or fails after the step `fails_after`.
  Outcome run(const Overrides& overrides = {}, int fails_after = -1) const;
  Outcome run_script(const Overrides& overrides, const Script& script) const;
  /// `run_script` with no catching of errors or of what is printed.
  void play(const job::LoadedJob& loaded, const Script& script) const;
  static Script steps_of(const job::Job& job, int fails_after = -1);

  /// The run is refused with exit status 2, and leaves every file as it was.
  void expect_refused(const Overrides& overrides, const testing::Matcher<std::string>& message) const;

  static core::StepRecord step_record(int step);
  /// Writes the files that a trainer would. A job with `max_staleness` carries two groups until its last
  /// step.
  static core::Checkpoint save(const job::Job& job, int step);

  /// Runs `work` in a process of its own, which exits with the result.
  static pid_t start_process(const std::function<int()>& work);
  static int exit_status_of(pid_t process);

  static void write(const fs::path& file, std::string_view text);
  std::string read(const fs::path& name) const;
  /// The rows of one event, less their time and name.
  std::vector<std::string> events(const std::string& name) const;
  std::vector<std::string> checkpoints() const;
  std::map<fs::path, std::string> contents() const;

  fs::path root_;
  fs::path folder_;
  std::vector<protocol::Input> inputs_{{"data.path", "d1"}, {"model.path", "m1"}};
};

}  // namespace baton::coordinator

#pragma once

#include <set>

#include "coordinator/core/setup.hpp"
#include "coordinator/progress.hpp"
#include "coordinator/run/run_folder.hpp"

namespace baton::coordinator {

/// Writes the core's records to the run folder and the terminal.
class Recorder {
 public:
  Recorder(RunFolder& folder, const core::Setup& setup);

  void operator()(const core::PhaseRecord& record) { folder_.log(record); }
  void operator()(const core::UpdateRecord& record) { folder_.log(record); }
  void operator()(const core::SamplesRecord& record) { folder_.log(record); }
  void operator()(const core::FilteredRecord& record) { folder_.log(record); }
  void operator()(const core::EvalRecord& record);
  void operator()(const core::SwapRecord& record) { folder_.log(record); }
  void operator()(const core::LeaseRecord& record) { folder_.log(record); }
  void operator()(const core::RecoveryRecord& record);
  void operator()(const core::DeviceRecord& record);
  void operator()(const core::CatchUpRecord& record);
  void operator()(const protocol::Fault& fault) { folder_.note_fired(fault); }
  void operator()(const core::UnfiredFault& unfired);
  void operator()(const core::StepRecord& record);
  void operator()(const core::CheckpointBegun& begun) { folder_.begin_checkpoint(begun.version); }
  void operator()(const core::Checkpoint& checkpoint) { folder_.commit(checkpoint); }
  void operator()(const core::Alarm& alarm);
  void operator()(const core::End& end) { end_ = end; }

  /// Records how the job ended, once its processes are gone. Throws the cause unless it is done.
  void conclude();

 private:
  void warn(const std::string& message);
  void say(const std::string& line);
  void record_end();

  RunFolder& folder_;
  job::Job job_;
  Progress progress_;
  /// The trained model, and then any quantized form of it.
  std::vector<std::filesystem::path> models_;
  std::set<std::string> alarms_shown_;
  /// The devices whose keepers Baton starts itself, until they have joined. That is no news.
  std::set<int> expected_devices_;
  core::End end_{.failure = "the job did not end"};
};

/// The warning that goes with a record.
std::string describe(const core::RecoveryRecord& record);
std::string describe(const core::UnfiredFault& unfired);

void print_lines(const std::vector<std::string>& lines);

/// Such as "the trained model is in runs/sort/model".
std::string where_the_model_is(const job::Job& job);

}  // namespace baton::coordinator

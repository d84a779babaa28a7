#pragma once

#include <fmt/core.h>

#include "coordinator/core/setup.hpp"
#include "protocol/time.hpp"
#include "tests/invariants/checker.hpp"
#include "tests/simulation/disk.hpp"
#include "tests/simulation/outcome.hpp"
#include "tests/simulation/sample_watch.hpp"

namespace baton::simulation {

template <class... Args>
[[noreturn]] void violate(const char* promise, fmt::format_string<Args...> format, Args&&... args) {
  throw Violation{promise, fmt::format(format, std::forward<Args>(args)...)};
}

/// Holds what the core records against what really happens, over all of a job's runs.
class Judge {
 public:
  /// `lineage` has the weights of each version in an unbroken run. Versions that it lacks are added. Unless
  /// the schedule is plain, a step that comes again may give other weights.
  Judge(const Shape& shape, const core::Setup& setup, const Disk& disk, std::vector<Weights> lineage,
        Detail detail, Outcome& outcome);

  void begin_run();
  /// Just before the journal takes it.
  void record(const core::Record& record);
  /// After the last run, which says that the job is done.
  void check_result() const;

  void phase_ended(int device, const protocol::PhaseEnded& phase);
  /// The log may now be wrong through no fault of the core.
  void notice_disturbed() { as_logged_.reset(); }
  void worker_fired(const protocol::Fault& fault);
  void trained(protocol::Version version, Weights weights);
  void generating(int device, protocol::Version version, Weights weights) const;
  void allocate(int device, core::Holding holding);
  void free(int device, core::Holding holding) { memory_[device].used.erase(holding); }

  SampleWatch& samples() { return samples_; }

  void count(Branch branch) { ++outcome_.tally[static_cast<std::size_t>(branch)]; }
  bool shows(Detail detail) const { return detail_ >= detail; }
  void outline(std::string line, const std::string& reason = "");
  void show(std::string line) { outcome_.trace.push_back(std::move(line)); }

  const std::vector<Weights>& lineage() const { return lineage_; }
  /// The last that was recorded in this run, or that it has gone back to.
  int step() const { return step_; }

 private:
  struct Memory {
    core::Holdings leased;
    core::Holdings used;
  };

  void on(const core::LeaseRecord& record);
  void on(const core::RecoveryRecord& record);
  void on(const core::DeviceRecord& record);
  void on(const core::CatchUpRecord& record);
  void on(const protocol::Fault& fault);
  void on(const core::UnfiredFault& record);
  void on(const core::StepRecord& record);
  void on(const core::FilteredRecord& record);
  void on(const core::EvalRecord& record);
  void on(const core::CheckpointBegun& record);
  void on(const core::Checkpoint& record);
  void on(const core::End& record);
  void on(const auto& /*record*/) {}

  void hold_to_policy(const core::RecoveryRecord& record);
  void require_unfired(const protocol::Fault& fault) const;
  protocol::Version checkpoint() const;
  Weights weights_of(protocol::Version version) const { return lineage_.at(format_as(version)); }

  Shape shape_;
  const core::Setup& setup_;
  const Disk& disk_;
  std::vector<Weights> lineage_;
  Detail detail_;
  Outcome& outcome_;
  SampleWatch samples_;
  /// The first takes phases from the workers themselves, and the second from the core's records.
  invariants::Checker as_happened_;
  std::optional<invariants::Checker> as_logged_;
  std::vector<Memory> memory_;
  std::map<protocol::Peer, int> restarts_;
  int retired_ = 0;
  std::size_t unfired_ = 0;
  int step_ = 0;
};

}  // namespace baton::simulation

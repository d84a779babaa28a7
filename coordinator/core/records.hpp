#pragma once

// What the core has its shell write down. Each is written before the effects that follow it are carried out.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/core/history.hpp"
#include "coordinator/core/leases.hpp"
#include "coordinator/core/step_record.hpp"
#include "protocol/envelope.hpp"

namespace baton::core {

struct PhaseRecord {
  int engine;
  int worker;
  protocol::PhaseEnded phase;
};
struct UpdateRecord {
  int engine;
  int worker;
  protocol::Version version;
  protocol::Updated updated;
};
struct SwapRecord {
  int engine;
  int worker;
  protocol::Swapped swapped;
};
/// An engine has no work left or is lost, and these are the rows that it gave tokens for since it last had
/// none. They were asked for in `step`, and may be trained later. Samples that a pause cut short come after
/// its gate has shut.
struct SamplesRecord {
  int engine;
  int step;
  std::vector<std::uint64_t> rows;
  std::int32_t oldest_version;
  std::int32_t newest_version;
};
/// rollout.filter has dropped a group.
struct FilteredRecord {
  int step;
  std::uint64_t position;
  std::uint64_t row;
};
/// A held-out set's results on a version.
struct EvalRecord {
  protocol::Version version;
  std::string set;
  protocol::Metrics metrics;
};
/// What a device holds has changed.
struct LeaseRecord {
  int device;
  Holdings held;
  std::uint64_t bytes;
  std::uint64_t budget;
};

/// `retry` and `retire` are for an engine, and `restart` for an engine or the task process. `roll_back` ends
/// all workers, and starts them again from the last checkpoint. The steps after that one no longer count.
BOOST_DEFINE_ENUM_CLASS(Remedy, retry, restart, retire, roll_back)

struct RecoveryRecord {
  Remedy remedy;
  /// An engine is counted among engines here. For `roll_back`, the process that was lost.
  protocol::Peer peer;
  /// The version being made, or for `roll_back` the one that the job returns to.
  protocol::Version version;
  std::string reason;
  /// A relay may be the cause, so it does not count against the engine.
  bool excused = false;
};

/// Of its keeper. One that is `given_up` has stayed away for cluster.startup_timeout, and may still join.
BOOST_DEFINE_ENUM_CLASS(DeviceChange, joined, left, cut_off, given_up)

struct DeviceRecord {
  int device;
  DeviceChange change;
};
/// A newcomer has taken the served version from the mirrors, or else waits for the next update.
struct CatchUpRecord {
  int engine;
  protocol::Version version;
  std::optional<std::string> failure;
};
struct UnfiredFault {
  protocol::Fault fault;
};
/// The checkpoint's folder must exist, and be empty.
struct CheckpointBegun {
  protocol::Version version;
};
struct End {
  std::optional<std::string> failure;
  bool bad_input = false;
  /// Such as "SIGINT", where that stopped the job.
  std::optional<std::string> signal;
  /// The version that running the job again would resume from.
  protocol::Version checkpoint{};
};

/// A protocol::Fault has fired. A Checkpoint is whole, and takes the place of the one before.
using Record = std::variant<PhaseRecord, UpdateRecord, SamplesRecord, LeaseRecord, RecoveryRecord,
                            protocol::Fault, UnfiredFault, StepRecord, CheckpointBegun, Checkpoint, Alarm,
                            FilteredRecord, EvalRecord, DeviceRecord, CatchUpRecord, SwapRecord, End>;

}  // namespace baton::core

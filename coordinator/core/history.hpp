#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "protocol/messages.hpp"

namespace baton::core {

/// All that a job needs, beside its inputs, to go on after a step. A sample's seed follows from the job's
/// seed and its group's position.
struct Checkpoint {
  protocol::Version version;
  /// Of the next prompt in the data's stream. Each before it is trained, filtered out or carried.
  std::uint64_t position;
  /// What the engines held, by engine rank. Empty with update.digest off.
  std::map<int, std::uint64_t> digests;
  /// The trainer's state, in `checkpoint_folder(job, version)`.
  std::vector<protocol::StoredFile> files;
  /// In the order of their positions.
  std::vector<protocol::CarriedGroup> carried;

  bool operator==(const Checkpoint&) const = default;
};

/// What the journal keeps of a job's earlier runs.
struct History {
  /// Without one the job starts at version 0.
  std::optional<Checkpoint> checkpoint;
  std::vector<protocol::Fault> fired_faults;
};

}  // namespace baton::core

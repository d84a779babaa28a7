#pragma once

#include <optional>

namespace baton::core {

/// Which devices have which roles. Engines come first and trainer ranks last, so colocated they coincide.
struct Placement {
  int devices;
  int engines;
  int trainers;

  bool is_separate() const { return engines < devices; }
  bool has_engine(int device) const { return device < engines; }
  int device_of(int rank) const { return devices - trainers + rank; }

  std::optional<int> rank_on(int device) const {
    return device >= device_of(0) ? std::optional(device - device_of(0)) : std::nullopt;
  }

  /// The trainer rank whose weights an engine takes.
  int source_of(int engine) const { return engine % trainers; }
};

}  // namespace baton::core

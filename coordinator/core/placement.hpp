#pragma once

#include <optional>
#include <ranges>

namespace baton::core {

/// Which devices have which roles. Engines come first and trainer ranks last, so colocated they coincide.
/// An engine's ranks are on consecutive devices.
struct Placement {
  int devices;
  int engine_devices;
  int trainers;
  int engine_ranks;

  bool is_separate() const { return engine_devices < devices; }

  int engines() const { return engine_devices / engine_ranks; }
  bool has_engine(int device) const { return device < engine_devices; }
  int engine_on(int device) const { return device / engine_ranks; }
  int engine_rank_on(int device) const { return device % engine_ranks; }
  auto devices_of(int engine) const {
    return std::views::iota(engine * engine_ranks, (engine + 1) * engine_ranks);
  }

  int device_of(int trainer) const { return devices - trainers + trainer; }

  std::optional<int> trainer_on(int device) const {
    return device >= device_of(0) ? std::optional(device - device_of(0)) : std::nullopt;
  }

  /// The trainer rank that an engine's device asks first.
  int source_of(int device) const { return device % trainers; }

  /// Whether other workers may ask this device for its trainer's weights or its engine's scales.
  bool feeds_others(int device) const { return trainer_on(device) ? devices > 1 : engine_ranks > 1; }
};

}  // namespace baton::core

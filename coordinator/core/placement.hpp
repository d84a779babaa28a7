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
  /// A server spans its devices by itself, and only the worker of the first one drives it.
  bool servers = false;
  /// The last of the engines' devices, which are empty until a keeper joins for them.
  int spare_devices = 0;
  /// Weights reach an engine from other devices through its host's mirrors.
  bool streams = false;

  bool is_spare(int device) const {
    return device < engine_devices && device >= engine_devices - spare_devices;
  }

  bool is_separate() const { return engine_devices < devices; }

  int engines() const { return engine_devices / engine_ranks; }
  int spare_engines() const { return spare_devices / engine_ranks; }
  int workers_per_engine() const { return servers ? 1 : engine_ranks; }
  /// Whether the device's worker drives an engine, or a rank of one.
  bool has_engine(int device) const {
    return device < engine_devices && engine_rank_on(device) < workers_per_engine();
  }
  int engine_on(int device) const { return device / engine_ranks; }
  int engine_rank_on(int device) const { return device % engine_ranks; }
  auto workers_of(int engine) const {
    return std::views::iota(engine * engine_ranks, engine * engine_ranks + workers_per_engine());
  }
  /// Those on which a worker's engine holds memory.
  auto devices_behind(int worker) const {
    return std::views::iota(worker, worker + (servers && has_engine(worker) ? engine_ranks : 1));
  }

  bool has_worker(int device) const { return has_engine(device) || trainer_on(device); }

  int device_of(int trainer) const { return devices - trainers + trainer; }

  std::optional<int> trainer_on(int device) const {
    return device >= device_of(0) ? std::optional(device - device_of(0)) : std::nullopt;
  }

  /// The trainer rank that an engine's device asks first. Streamed weights enter a host once only if all its
  /// engines ask the same one.
  int source_of(int device) const { return streams && is_separate() ? 0 : device % trainers; }

  /// Whether other workers may ask this device for its trainer's weights or its engine's scales.
  bool feeds_others(int device) const { return trainer_on(device) ? devices > 1 : workers_per_engine() > 1; }
};

}  // namespace baton::core

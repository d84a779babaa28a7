#include "coordinator/core/core.hpp"

namespace baton::core {
namespace {

using namespace protocol;

const char* state_of(const Engine& engine) {
  switch (engine.health()) {
    case Health::absent:
      return "absent";
    case Health::waiting:
      return "waiting";
    case Health::starting:
      return "starting";
    case Health::catching_up:
      return "catching_up";
    case Health::stopping:
      return "stopping";
    case Health::retired:
      return engine.is_retiring() ? "retired" : "stopping";
    case Health::suspect:
    case Health::due:
      return "failed";
    default:
      return "idle";
  }
}

}  // namespace

Snapshot Core::snapshot() const {
  Snapshot snapshot{name_of(stage_), installing(),
                    checkpoint_.version > Version{0} ? std::optional(checkpoint_.version) : std::nullopt};
  for (int device = 0; device < placement().devices; ++device) {
    if (!placement().has_worker(device)) {
      continue;
    }
    WorkerSnapshot& worker = snapshot.workers.emplace_back(
        WorkerSnapshot{.worker = device, .trainer = placement().trainer_on(device)});
    const Wait* wait = waits_.find({PeerRole::worker, device});
    worker.phase = wait == nullptr ? "idle" : wait->phase ? name_of(*wait->phase) : name_of(stage_);
    if (placement().has_engine(device)) {
      const Engine& engine = engines_[placement().engine_on(device)];
      worker.engine = placement().engine_on(device);
      if (wait == nullptr || !engine.is_up()) {
        worker.phase =
            streams_.waits().find({PeerRole::worker, device}) != nullptr ? "generate" : state_of(engine);
      }
      worker.version = engine.holds;
      worker.gate_open = engine.health() == Health::serving;
      worker.restarts = engine.restarts.count();
    }
  }
  for (const Waits* waits : {&waits_, &background_, &streams_.waits()}) {
    snapshot.add(*waits);
  }
  return snapshot;
}

}  // namespace baton::core

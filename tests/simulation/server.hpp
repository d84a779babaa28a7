#pragma once

#include "tests/simulation/engine.hpp"

namespace baton::simulation {

/// Stands in for vLLM or SGLang: one process that owns its memory on all the devices that it spans.
class ServerEngine : public Engine {
 public:
  ServerEngine(World& world, Process& worker, const Arenas& arenas, bool sleeps)
      : Engine(world, worker, arenas), sleeps_(sleeps) {}

  /// Whether one of the worker's own steps begins with a call to the server.
  static bool takes_part_in(worker::Action action);

  void load(const std::optional<std::string>& rendezvous, OnOutcome done) override;
  void perform(worker::Action action, protocol::Version version, OnOutcome done) override;
  void abandon_calls() override { spoilt_ = spoilt_ || unanswered_ > 0; }

 private:
  worker::Outcome apply(worker::Action action, protocol::Version version) override;
  void move_memory(core::Holding holding, bool awake) override;

  bool sleeps_;
  int unanswered_ = 0;
  bool update_is_open_ = false;
  /// Every update fails from then on.
  bool spoilt_ = false;
};

}  // namespace baton::simulation

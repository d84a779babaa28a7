#pragma once

#include "tests/simulation/arena.hpp"
#include "tests/simulation/world.hpp"
#include "worker/lifecycle.hpp"

namespace baton::simulation {

using OnOutcome = std::function<void(worker::Outcome)>;

/// Stands in for one rank's engine process. Each answer is given on its worker.
class Engine : public Process {
 public:
  Engine(World& world, Process& worker, const Arena& arena)
      : Process(world, {protocol::PeerRole::engine, worker.peer().index}), worker_(worker), arena_(arena) {}

  virtual void load(const std::optional<std::string>& rendezvous, OnOutcome done);
  virtual void perform(worker::Action action, protocol::Version version, OnOutcome done);
  /// The worker no longer waits for what it has asked.
  virtual void abandon_calls() {}
  /// A token follows from the weights and the sample's seed.
  void generate(protocol::Generate request, std::function<void(protocol::Message)> done);

 protected:
  virtual worker::Outcome apply(worker::Action action, protocol::Version version);
  virtual void move_memory(core::Holding holding, bool awake);

  core::Holdings awake_;

 private:
  /// `then` is told whether it went well, and ends the work.
  void work(std::string_view what, Span span, bool in_lockstep, std::function<void(bool)> then);
  void set_awake(core::Holding holding, bool awake);
  void answer(Job job);
  void require_awake() const;

  Process& worker_;
  const Arena& arena_;
  Group* group_ = nullptr;
  /// What it names in its samples. Nothing while it is paused.
  std::optional<protocol::Version> version_;
};

}  // namespace baton::simulation

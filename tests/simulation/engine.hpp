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

  void load(const std::optional<std::string>& rendezvous, OnOutcome done);
  void perform(worker::Action action, protocol::Version version, OnOutcome done);
  /// A token follows from the weights and the sample's seed.
  void generate(protocol::Generate request, std::function<void(protocol::Message)> done);

 private:
  /// `then` is told whether it went well, and ends the work.
  void work(std::string_view what, Span span, bool in_lockstep, std::function<void(bool)> then);
  worker::Outcome apply(worker::Action action, protocol::Version version);
  void answer(Job job);
  void require_awake() const;

  Process& worker_;
  const Arena& arena_;
  Group* group_ = nullptr;
  bool has_weights_ = false;
  /// What it names in its samples. Nothing while it is paused.
  std::optional<protocol::Version> version_;
};

}  // namespace baton::simulation

#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "process/children.hpp"
#include "protocol/hub.hpp"
#include "worker/engine.hpp"
#include "worker/memory_server.hpp"
#include "worker/peers.hpp"
#include "worker/relay.hpp"

namespace baton::worker {

/// The worker's shell. It starts the device's processes, feeds the lifecycle and carries out its effects.
class Agent {
 public:
  /// Its sockets go in `folder`, which only this user can enter.
  Agent(process::Loop& loop, process::Children& children, int index, const std::string& coordinator,
        const std::filesystem::path& folder);

 private:
  void receive(protocol::Envelope envelope);
  void start(protocol::RequestId id, const protocol::Start& settings);
  void start_engine(protocol::RequestId id, const protocol::Start& settings);
  void start_relay(const protocol::Start& settings, ScaleShare* scales);
  std::string endpoint_of(int worker) const;
  void launch(const protocol::Start& settings);
  void spawn(protocol::PeerRole role, const process::Command& command);
  void prepare_engine(protocol::RequestId id, Steps steps, const Outcome& so_far);
  void handle(Event event);
  void carry_out(Perform& step);
  void carry_out(Abandon& abandon);
  void carry_out(Admit& admit);
  void carry_out(Report& report);
  void carry_out(Crash& crash);

  process::Loop& loop_;
  process::Children& children_;
  int index_;
  std::string coordinator_;
  std::filesystem::path folder_;
  Peers peers_;
  MemoryServer memory_;
  bool started_ = false;
  std::optional<Staging> staging_;
  std::unique_ptr<Engine> engine_;
  std::optional<Relay> relay_;
  std::optional<LifecycleSettings> settings_;
  /// Present once the engine is ready.
  std::optional<Lifecycle> lifecycle_;
  protocol::Uplink uplink_;
};

}  // namespace baton::worker

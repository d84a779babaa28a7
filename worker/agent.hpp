#pragma once

#include <filesystem>
#include <optional>

#include "process/children.hpp"
#include "protocol/hub.hpp"
#include "worker/hosts/directory.hpp"
#include "worker/hosts/doorway.hpp"
#include "worker/memory_server.hpp"
#include "worker/peers.hpp"
#include "worker/relay.hpp"
#include "worker/stream/depot.hpp"
#include "worker/stream/reader.hpp"
#include "worker/supervisor.hpp"

namespace baton::worker {

/// The worker's shell. It sets up its device's trainer rank, engine, and relay or mirrors, and passes on the
/// coordinator's requests.
class Agent {
 public:
  /// Its sockets go in `folder`, which only this user can enter. `presence` is for a job across hosts.
  Agent(process::Loop& loop, process::Children& children, int index, const std::string& coordinator,
        const std::filesystem::path& folder, const std::optional<Presence>& presence);

 private:
  void receive(protocol::Envelope envelope);
  void serve(Request request);
  void start(protocol::RequestId id, const protocol::Start& settings);
  void start_trainer(const protocol::Start& settings);
  /// Returns the scales that the engine shares with its other ranks, if it has any.
  ScaleShare* set_up_engine(const protocol::Start& settings);
  void strike(const protocol::Strike& strike);
  void reply(protocol::RequestId id, protocol::Message body);

  process::Loop& loop_;
  process::Children& children_;
  int index_;
  protocol::Endpoint coordinator_;
  std::filesystem::path folder_;
  Directory directory_;
  Peers peers_;
  MemoryServer memory_;
  bool started_ = false;
  std::optional<process::ChildId> trainer_;
  std::optional<Doorway> doorway_;
  std::optional<Staging> staging_;
  std::optional<stream::Links> links_;
  std::optional<stream::Reader> reader_;
  /// Absent on a device that was started without an engine.
  std::optional<Supervisor> supervisor_;
  std::optional<Relay> relay_;
  /// In place of the relay, where weights are streamed.
  std::optional<stream::Depot> depot_;
  protocol::Uplink uplink_;
};

}  // namespace baton::worker

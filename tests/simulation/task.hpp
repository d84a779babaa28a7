#pragma once

#include "tests/simulation/client.hpp"

namespace baton::simulation {

/// Stands in for the task process. A reward follows from a sample's tokens.
class Task : public Client {
 public:
  explicit Task(World& world) : Client(world, {protocol::PeerRole::task}, kStartUp) {}

 private:
  void on_request(protocol::RequestId id, protocol::Message request) override;
  protocol::Message answer(const protocol::Message& request) const;
};

}  // namespace baton::simulation

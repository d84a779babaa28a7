#pragma once

#include "tests/simulation/world.hpp"

namespace baton::simulation {

/// Stands in for `baton-worker --join`. It ends its worker when its lease runs out, and then joins anew.
class Keeper : public Process {
 public:
  /// One stay, from a hello until the lease is lost. It is what an incarnation is to a worker.
  struct Visit {
    Keeper* keeper;
    int number;

    bool operator==(const Visit&) const = default;
  };

  Keeper(World& world, int device);

  void send_to_keeper(int visit, protocol::Envelope envelope);
  /// As on SIGTERM. False if it is not the first.
  bool leave();

 private:
  void beat();
  void receive(const protocol::Envelope& envelope);
  void on_alarm() override;
  void end_worker(Job on_gone);
  void send(protocol::Envelope envelope);
  protocol::Instant arrival() const;

  int visit_ = 0;
  bool is_seated_ = false;
  bool is_leaving_ = false;
  protocol::RequestId last_request_{};
  /// Of each hello and heartbeat that has no answer yet.
  std::map<protocol::RequestId, protocol::Instant> sent_at_;
  Process* worker_ = nullptr;
};

}  // namespace baton::simulation

#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/core/placement.hpp"
#include "protocol/messages.hpp"

namespace baton::core {

/// The way by which each update's weights come to the workers of a job across hosts.
///
/// Each host has one depot, a worker that keeps its mirrors for as long as it lives. The hosts that take part
/// in a round stand in line: the trainers feed the first, and each feeds the next. Far down the line each
/// feeds two, so that no route is long.
class Itineraries {
 public:
  static constexpr int kHostsInSingleFile = 8;
  /// After so many failed copies of a version, a host is fed by the trainers, and has nobody else to blame.
  static constexpr int kFailuresInLine = 2;

  explicit Itineraries(const Placement& placement) : placement_(placement), workers_(placement.devices) {}

  /// A new incarnation of the worker, which knows no address.
  void on_hello(protocol::Address address);
  void on_lost(int worker);

  /// The trainers are about to be read for these workers.
  void begin_round(std::span<const int> workers);
  std::uint64_t round() const { return round_; }
  protocol::Itinerary for_update(int worker);
  /// It holds what the round brought, and so does its depot.
  void on_passed(int worker);
  /// These workers' copies have failed. No host on their way is on it in the next round.
  void on_failed(std::span<const int> workers);
  /// What it was last sent may not have come.
  void doubt(int worker) { workers_[worker].told.clear(); }
  void on_commit();

  /// Between rounds, from a host that has the last one.
  protocol::Itinerary for_newcomer(int worker);

  bool has_route(int worker) const { return !workers_[worker].route.empty(); }
  /// Whether its last route went through another host, or through a depot that is lost by now.
  bool may_blame_relays(int worker) const;
  /// The one that its last route began with, unless that is lost.
  std::optional<int> depot_of(int worker) const;

 private:
  /// A worker's incarnation.
  struct Relay {
    int worker;
    std::uint64_t serial;
  };
  struct Host {
    std::optional<Relay> depot;
    /// The lowest come first in line.
    std::int64_t seniority = 0;
    int failures = 0;
    /// In the last round that it took part in.
    std::uint64_t round = 0;
    const Host* feeder = nullptr;
  };
  struct Worker {
    protocol::Address address;
    /// 0 while there is none.
    std::uint64_t serial = 0;
    Host* host = nullptr;
    std::vector<Relay> route;
    /// The last that it has passed.
    std::uint64_t round = 0;
    /// The serials of the relays that it has been told of, and its own once it knows sources and siblings.
    std::map<int, std::uint64_t> told;
  };

  bool is_alive(Relay relay) const { return workers_[relay.worker].serial == relay.serial; }
  Host& host_with_depot(int worker);
  protocol::Itinerary describe(int worker, std::uint64_t round, bool from_trainers);
  bool is_source_or_sibling(int other, int worker) const;

  Placement placement_;
  std::vector<Worker> workers_;
  std::map<std::string, Host> hosts_;
  std::uint64_t last_serial_ = 0;
  std::int64_t last_seniority_ = 0;
  std::uint64_t round_ = 0;
  /// The last in which a worker has passed.
  std::uint64_t passed_round_ = 0;
};

}  // namespace baton::core

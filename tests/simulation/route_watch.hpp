#pragma once

#include <map>
#include <set>
#include <string>

#include "coordinator/core/placement.hpp"
#include "protocol/messages.hpp"

namespace baton::simulation {

/// Holds the itineraries of one run against the workers that the coordinator has heard.
class RouteWatch {
 public:
  explicit RouteWatch(const core::Placement& placement) : placement_(placement) {}

  void heard(const protocol::Address& address);
  void dismissed(int worker);
  /// All requests of a round are sent on one event.
  void next_event() { round_is_open_ = false; }
  void sent(int worker, const protocol::UpdateWeights& update);

 private:
  struct Worker {
    protocol::Address address;
    std::map<int, protocol::Address> told;
  };

  void check_round(int worker, const protocol::UpdateWeights& update);
  void check_addresses(int worker, const protocol::Itinerary& itinerary);
  void check_relays(int worker, const protocol::Itinerary& itinerary);

  core::Placement placement_;
  std::map<int, Worker> workers_;
  /// By host.
  std::map<std::string, int> depots_;
  std::map<std::uint64_t, protocol::Version> rounds_;
  bool round_is_open_ = false;
  /// Of each depot in the last round. The trainers are -1.
  std::map<int, int> feeders_;
  /// Whether the last round is the first of its version.
  bool is_first_round_ = false;
};

}  // namespace baton::simulation

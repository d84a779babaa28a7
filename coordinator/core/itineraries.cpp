#include "coordinator/core/itineraries.hpp"

#include <algorithm>

namespace baton::core {
namespace {

using namespace protocol;

constexpr int kFanOut = 2;

std::size_t feeder_of(std::size_t place) {
  constexpr std::size_t kRoot = Itineraries::kHostsInSingleFile - 1;
  return place <= kRoot ? place - 1 : kRoot + (place - kRoot - 1) / kFanOut;
}

}  // namespace

void Itineraries::on_hello(Address address) {
  const int index = address.worker;
  Host& host = hosts_[address.host];
  workers_[index] = {.address = std::move(address), .serial = ++last_serial_, .host = &host};
  // A trainer's worker lasts as long as all the others, and has its own rank's weights anyway.
  if (placement_.trainer_on(index) && (!host.depot || !is_alive(*host.depot) || index < host.depot->worker)) {
    host.depot = {index, last_serial_};
    host.seniority = index - placement_.devices;
  }
}

void Itineraries::on_lost(int worker) { workers_[worker] = {}; }

Itineraries::Host& Itineraries::host_with_depot(int worker) {
  Host& host = *workers_[worker].host;
  if (!host.depot || !is_alive(*host.depot)) {
    host.depot = {worker, workers_[worker].serial};
    host.seniority = ++last_seniority_;
  }
  return host;
}

void Itineraries::begin_round(std::span<const int> workers) {
  ++round_;
  if (!placement_.streams) {
    return;
  }
  std::vector<Host*> line;
  for (const int worker : workers) {
    Host& host = host_with_depot(worker);
    host.feeder = nullptr;
    if (std::exchange(host.round, round_) != round_ && host.failures < kFailuresInLine) {
      line.push_back(&host);
    }
  }
  std::ranges::sort(line, {}, &Host::seniority);
  for (std::size_t place = 1; place < line.size(); ++place) {
    line[place]->feeder = line[feeder_of(place)];
  }
  for (const int worker : workers) {
    std::vector<Relay>& route = workers_[worker].route;
    route.clear();
    for (const Host* host = workers_[worker].host; host != nullptr; host = host->feeder) {
      route.push_back(*host->depot);
    }
  }
}

Itinerary Itineraries::for_update(int worker) { return describe(worker, round_, /*from_trainers=*/true); }

void Itineraries::on_passed(int worker) { workers_[worker].round = passed_round_ = round_; }

// Hosts that have passed sit out the next round. Those that failed go to the back in reverse, since a feeder
// stands before those that it feeds.
void Itineraries::on_failed(std::span<const int> workers) {
  std::map<std::int64_t, Host*, std::greater<>> last_first;
  for (const int worker : workers) {
    Host* host = workers_[worker].host;
    last_first.emplace(host->seniority, host);
  }
  for (const auto& [seniority, host] : last_first) {
    host->seniority = ++last_seniority_;
    ++host->failures;
  }
}

void Itineraries::on_commit() {
  for (auto& [name, host] : hosts_) {
    host.failures = 0;
  }
}

Itinerary Itineraries::for_newcomer(int worker) {
  const Host& host = host_with_depot(worker);
  std::vector<const Worker*> donors;
  for (const Worker& other : workers_) {
    if (other.round == passed_round_ && !other.route.empty()) {
      donors.push_back(&other);
    }
  }
  if (const auto neighbour = std::ranges::find(donors, &host, &Worker::host); neighbour != donors.end()) {
    donors = {*neighbour};
  }
  std::vector<Relay> route{*host.depot};
  if (!donors.empty()) {
    // By the depot, so that a host has one feeder, and newcomers on several hosts spread out.
    std::ranges::copy_if(
        donors[host.depot->worker % donors.size()]->route, std::back_inserter(route),
        [&](Relay relay) { return is_alive(relay) && workers_[relay.worker].host != &host; });
  }
  workers_[worker].route = std::move(route);
  // Its route is no longer that of a round, so it must not lend it to the next newcomer.
  workers_[worker].round = 0;
  return describe(worker, passed_round_, /*from_trainers=*/false);
}

bool Itineraries::may_blame_relays(int worker) const {
  const std::vector<Relay>& route = workers_[worker].route;
  return route.size() > 1 || (!route.empty() && !is_alive(route.front()));
}

std::optional<int> Itineraries::depot_of(int worker) const {
  const std::vector<Relay>& route = workers_[worker].route;
  return !route.empty() && is_alive(route.front()) ? std::optional(route.front().worker) : std::nullopt;
}

Itinerary Itineraries::describe(int worker, std::uint64_t round, bool from_trainers) {
  Worker& state = workers_[worker];
  Itinerary itinerary{round, from_trainers};
  // Sources and siblings are never replaced without it.
  if (state.told.emplace(worker, state.serial).second) {
    const auto introduce = [&](int other) {
      if (other != worker) {
        itinerary.addresses.push_back(workers_[other].address);
      }
    };
    std::ranges::for_each(std::views::iota(placement_.device_of(0), placement_.devices), introduce);
    for (const int sibling : placement_.workers_of(placement_.engine_on(worker))) {
      if (!placement_.trainer_on(sibling)) {
        introduce(sibling);
      }
    }
  }
  for (const auto [relay, serial] : state.route) {
    itinerary.relays.push_back(relay);
    if (!is_source_or_sibling(relay, worker) && std::exchange(state.told[relay], serial) != serial) {
      itinerary.addresses.push_back(workers_[relay].address);
    }
  }
  return itinerary;
}

bool Itineraries::is_source_or_sibling(int other, int worker) const {
  return placement_.trainer_on(other) || placement_.engine_on(other) == placement_.engine_on(worker);
}

}  // namespace baton::core

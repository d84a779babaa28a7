#include "tests/simulation/route_watch.hpp"

#include "tests/simulation/judge.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;

constexpr int kTrainers = -1;

}  // namespace

void RouteWatch::heard(const Address& address) { workers_[address.worker] = {address}; }

void RouteWatch::dismissed(int worker) {
  workers_.erase(worker);
  std::erase_if(depots_, [&](const auto& entry) { return entry.second == worker; });
}

void RouteWatch::sent(int worker, const UpdateWeights& update) {
  if (!update.itinerary) {
    violate("route", "worker {} is sent no itinerary", worker);
  }
  check_round(worker, update);
  check_addresses(worker, *update.itinerary);
  if (placement_.streams == update.itinerary->relays.empty()) {
    violate("route", "worker {} has {} relays", worker, update.itinerary->relays.size());
  }
  if (placement_.streams) {
    check_relays(worker, *update.itinerary);
  }
}

void RouteWatch::check_round(int worker, const UpdateWeights& update) {
  const std::uint64_t round = update.itinerary->round;
  if (update.itinerary->from_trainers && !std::exchange(round_is_open_, true)) {
    if (!rounds_.empty() && round <= rounds_.rbegin()->first) {
      violate("route", "the trainers are read again in round {}", round);
    }
    is_first_round_ = rounds_.empty() || rounds_.rbegin()->second < update.version;
    rounds_[round] = update.version;
    feeders_.clear();
  }
  const bool is_right = update.itinerary->from_trainers ? round == rounds_.rbegin()->first
                                                        : placement_.streams && rounds_.contains(round);
  if (!is_right || rounds_.at(round) != update.version) {
    violate("route", "worker {} is to take version {} from round {}", worker, update.version, round);
  }
}

void RouteWatch::check_addresses(int worker, const Itinerary& itinerary) {
  auto& told = workers_.at(worker).told;
  for (const Address& address : itinerary.addresses) {
    told[address.worker] = address;
  }
  std::set<int> needed(itinerary.relays.begin(), itinerary.relays.end());
  for (int other = 0; other < placement_.devices; ++other) {
    if (placement_.trainer_on(other) ||
        (placement_.has_engine(other) && placement_.engine_on(other) == placement_.engine_on(worker))) {
      needed.insert(other);
    }
  }
  needed.erase(worker);
  for (const int other : needed) {
    if (!workers_.contains(other) || told[other] != workers_.at(other).address) {
      violate("route", "worker {} needs worker {}, which is dismissed or not where it was told", worker,
              other);
    }
  }
}

void RouteWatch::check_relays(int worker, const Itinerary& itinerary) {
  const std::vector<int>& relays = itinerary.relays;
  if (workers_.at(relays.front()).address.host != workers_.at(worker).address.host) {
    violate("route", "the depot of worker {} is on another host", worker);
  }
  std::set<std::string> hosts;
  for (std::size_t hop = 0; hop < relays.size(); ++hop) {
    const std::string& host = workers_.at(relays[hop]).address.host;
    if (!hosts.insert(host).second) {
      violate("route", "the route of worker {} comes to {} twice", worker, host);
    }
    if (depots_.emplace(host, relays[hop]).first->second != relays[hop]) {
      violate("route", "{} has a second depot, worker {}", host, relays[hop]);
    }
    const int feeder = hop + 1 < relays.size() ? relays[hop + 1] : kTrainers;
    if (itinerary.from_trainers && feeders_.emplace(relays[hop], feeder).first->second != feeder) {
      violate("route", "{} has two feeders in round {}", host, itinerary.round);
    }
  }
  if (is_first_round_ && std::ranges::count(feeders_ | std::views::values, kTrainers) > 1) {
    violate("route", "the trainers feed several hosts in round {}", itinerary.round);
  }
}

}  // namespace baton::simulation

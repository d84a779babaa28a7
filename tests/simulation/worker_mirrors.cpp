#include "tests/simulation/worker.hpp"

namespace baton::simulation {

using namespace protocol;

void Worker::learn(const UpdateWeights& update) {
  itinerary_ = update.itinerary;
  for (const Address& address : itinerary_ ? itinerary_->addresses : std::vector<Address>()) {
    directory_[address.worker] = address;
  }
}

// A mirror is memory that its depot shares, so a slow reader gets whatever is there by then.
void Worker::read_mirror(int rank, Version version, OnWeights done) {
  Pull pull{rank, version, itinerary_->round, itinerary_->from_trainers};
  const int source = world_.setup.placement.device_of(rank);
  std::vector<int> route = itinerary_->relays;
  route.erase(std::ranges::find(route, source), route.end());
  route.push_back(source);
  for (const int relay : route) {
    if (relay != peer().index && !directory_.contains(relay)) {
      violate("route", "{} has not been told where worker {} is", name_of(peer()), relay);
    }
    pull.upstream.push_back(relay == peer().index ? *hello().address : directory_.at(relay));
  }
  const auto* depot = static_cast<Worker*>(world_.newest({PeerRole::worker, route.front()}));
  ask_upstream(std::move(pull), [this, depot, rank, done = std::move(done)](std::optional<Weights> held) {
    const Luck luck =
        world_.meet(Site::in, peer(), "read_mirror", itinerary_->from_trainers ? kWire : kLongWork);
    after(luck.time, [=] { done(held ? std::optional(depot->mirrors_.at(rank).weights) : std::nullopt); });
  });
}

// A request to an incarnation that is gone is never answered.
void Worker::ask_upstream(Pull pull, OnWeights done) {
  const Address address = pull.upstream.front();
  pull.upstream.erase(pull.upstream.begin());
  auto* relay = static_cast<Worker*>(world_.newest({PeerRole::worker, address.worker}));
  if (relay->hello().address == address) {
    hop(*relay, [=, this, pull = std::move(pull), done = std::move(done)] {
      relay->fill_mirror(pull,
                         [=, this](std::optional<Weights> held) { relay->hop(*this, [=] { done(held); }); });
    });
  }
}

void Worker::fill_mirror(const Pull& pull, const OnWeights& done) {
  const Mirror& mirror = mirrors_[pull.rank];
  if (mirror.round >= pull.round) {
    return done(mirror.round == pull.round ? std::optional(mirror.weights) : std::nullopt);
  }
  const auto keep = [this, rank = pull.rank, round = pull.round, done](std::optional<Weights> sent) {
    if (!sent || mirrors_[rank].round > round) {
      return done(std::nullopt);
    }
    mirrors_[rank] = {round, *sent};
    done(sent);
  };
  if (!pull.upstream.empty()) {
    ask_upstream(pull, keep);
  } else if (pull.from_trainers) {
    read_trainer(pull.rank, pull.version, keep);
  } else {
    done(std::nullopt);
  }
}

void Worker::hop(Worker& to, Job job) const {
  const int from = peer().index;
  Instant due = world_.timeline.now();
  if (world_.host_of(from) != world_.host_of(to.peer().index)) {
    due = std::max({due, world_.reachable_at(from), world_.reachable_at(to.peer().index)});
  }
  to.at(due + std::chrono::microseconds(kWire.least_us), std::move(job));
}

}  // namespace baton::simulation

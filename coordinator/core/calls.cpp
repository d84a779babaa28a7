#include <fmt/core.h>

#include "coordinator/core/core.hpp"

namespace baton::core {

using namespace protocol;

void Core::call(Waits& waits, Peer peer, Message request, Wait wait) {
  last_request_ = next(last_request_);
  wait.request = last_request_;
  waits.begin(peer, std::move(wait), now_);
  effects_.emplace_back(Send{peer, Envelope::request(last_request_, std::move(request))});
}

void Core::await_trainer(int rank, Limit limit) {
  if (!trainers_.is_holding(rank)) {
    waits_.begin({PeerRole::trainer, rank}, {purpose(), limit}, now_);
  }
}

void Core::answer_trainer(int rank, Message reply) {
  effects_.emplace_back(Send{{PeerRole::trainer, rank}, trainers_.answer(rank, std::move(reply))});
}

void Core::refuse(Peer peer, RequestId id, std::string reason) {
  effects_.emplace_back(Send{peer, Envelope::reply(id, Error{ErrorCode::refused, std::move(reason)})});
}

bool Core::take(int device, const Holdings& holdings) {
  if (!leases_[device].take(holdings)) {
    fail(fmt::format("device {} has no room for {} beside {}", device,
                     setup_.memory.footprint_on(device).describe(holdings), leases_[device].describe()));
    return false;
  }
  record_lease(device);
  return true;
}

void Core::give_up(int device, const Holdings& holdings) {
  if (leases_[device].give_up(holdings)) {
    record_lease(device);
  }
}

bool Core::take_for_engine(int worker, const Holdings& holdings) {
  return std::ranges::all_of(placement().devices_behind(worker),
                             [&](int device) { return take(device, holdings); });
}

void Core::give_up_for_engine(int worker, const Holdings& holdings) {
  for (const int device : placement().devices_behind(worker)) {
    give_up(device, holdings);
  }
}

void Core::record_lease(int device) {
  const Holdings& held = leases_[device].held();
  effects_.emplace_back(
      LeaseRecord{device, held, setup_.memory.footprint_on(device).of(held), setup_.memory.budget});
}

bool Core::awaits_engine(const Waits& waits, int engine) const {
  return std::ranges::any_of(placement().workers_of(engine),
                             [&](int device) { return waits.find({PeerRole::worker, device}) != nullptr; });
}

std::string Core::purpose() const {
  if (stage_ == Stage::evaluate) {
    return fmt::format("while version {} was evaluated", served());
  }
  if (step() > setup_.job.schedule.steps) {
    return fmt::format("in phase {} after the last step", name_of(stage_));
  }
  if (stage_ == Stage::join || stage_ == Stage::await_keepers) {
    return "at start-up";
  }
  return fmt::format("in phase {} of version {}", name_of(stage_), installing());
}

int Core::device_of(Peer peer) const {
  return peer.role == PeerRole::trainer ? placement().device_of(peer.index) : peer.index;
}

std::string Core::name_of_process(Peer peer) const {
  if (peer.role != PeerRole::engine || placement().workers_per_engine() == 1) {
    return name_of(peer);
  }
  return fmt::format("rank {} of engine {}", placement().engine_rank_on(peer.index),
                     placement().engine_on(peer.index));
}

Limit Core::trainer_limit() const { return {setup_.job.trainer.timeout, "trainer.timeout"}; }

}  // namespace baton::core

#include <fmt/core.h>

#include "coordinator/core/core.hpp"

namespace baton::core {

using namespace protocol;

void Core::on_reply(Waits& waits, Peer peer, Message reply) {
  if (const auto action = waits.find(peer)->tampering) {
    auto left = tampered(std::move(reply), *action);
    if (!left) {
      return;
    }
    reply = std::move(*left);
  }
  waits.end(peer);
  if (&waits == &background_) {
    peer.role == PeerRole::trainer ? on_checkpoint_reply(peer.index, reply) : on_started(peer, reply);
  } else if (peer.role == PeerRole::worker) {
    on_worker_reply(peer.index, reply);
  } else {
    on_trainer_reply(peer.index, reply);
  }
}

void Core::on_trainer_reply(int rank, const Message& reply) {
  const Peer peer{PeerRole::trainer, rank};
  if (const auto* error = std::get_if<Error>(&reply);
      error != nullptr && error->code == ErrorCode::refused && stage_ == Stage::republish) {
    do_without_republish(rank, error->message);
  } else if (!std::holds_alternative<Ok>(reply)) {
    lose(peer, blame(peer, failure_in(reply)));
  } else if (stage_ == Stage::sleep_optimizer) {
    give_up(device_of(peer), {Holding::optimizer});
  } else if (stage_ == Stage::sleep_trainers || stage_ == Stage::make_room) {
    give_up(device_of(peer), {Holding::trainer_weights});
  }
}

void Core::on_worker_reply(int device, const Message& reply) {
  const Peer peer{PeerRole::worker, device};
  const bool stopping = placement().has_engine(device) && engine_on(device).health == Health::stopping;
  if (stage_ == Stage::roll_call && !stopping) {
    return;
  }
  Complaint complaint;
  if (const auto* error = std::get_if<Error>(&reply)) {
    complaint = error->message;
    // A worker's own failures already name it and the phase.
    if (error->code != ErrorCode::failed) {
      complaint = blame(peer, *complaint);
    } else if (phase_of(stage_) == Phase::wake) {
      *complaint += ". The device's leases: " + leases_[device].describe();
    }
  } else if (stage_ == Stage::update && !stopping) {
    complaint = accept_update(device, reply);
  } else if (!std::holds_alternative<Ok>(reply)) {
    complaint = blame(peer, failure_in(reply));
  } else if (stopping) {
    on_engine_stopped(device);
  } else if (stage_ == Stage::sleep_engines ||
             (stage_ == Stage::join && servers_take_turns() && placement().has_engine(device))) {
    give_up_for_engine(device, kWholeEngine);
  } else if (stage_ == Stage::sleep_kv_cache) {
    give_up_for_engine(device, {Holding::kv_cache});
  }
  if (!complaint) {
    return;
  }
  if (stopping || stage_ == Stage::join) {
    lose(peer, *complaint);
  } else if (stage_ == Stage::pause || stage_ == Stage::update || stage_ == Stage::resume) {
    suspect(placement().engine_on(device), *complaint);
  } else {
    // Outside an update, only a restart makes it certain what the engine holds.
    lose({PeerRole::engine, device}, *complaint);
  }
}

Complaint Core::accept_update(int device, const Message& reply) {
  const Peer peer{PeerRole::worker, device};
  const auto* updated = std::get_if<Updated>(&reply);
  if (updated == nullptr) {
    return blame(peer, failure_in(reply));
  }
  effects_.emplace_back(UpdateRecord{placement().engine_on(device), device, installing(), *updated});
  if (!updated->digest) {
    return std::nullopt;
  }
  // The worker has shown that it holds what it was sent, so each of these is the trainer's doing.
  if (digests_.is_expected(device, *updated->digest)) {
    if (const Complaint difference = digests_.accept(device, *updated->digest)) {
      fail(blame(peer, *difference));
    }
  } else if (repairing_) {
    lose({PeerRole::trainer, placement().source_of(device)},
         fmt::format("the trainer's weights have changed since it published version {}", installing()));
  } else {
    fail(
        fmt::format("the weights that the trainer published on resuming are not those of version {}. It "
                    "must publish what Baton restored, so attach all that it trains",
                    version_));
  }
  return std::nullopt;
}

std::string Core::blame(Peer peer, const std::string& complaint) const {
  const bool waking = phase_of(stage_) == Phase::wake;
  return fmt::format("{} failed {}: {}{}", name_of(peer), purpose(), complaint,
                     waking ? ". The device's leases: " + leases_[device_of(peer)].describe() : "");
}

}  // namespace baton::core

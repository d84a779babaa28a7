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
  const std::optional<Phase> phase = waits.find(peer)->phase;
  waits.end(peer);
  const auto engine_is = [&](Health health) {
    return peer.role == PeerRole::worker && placement().has_engine(peer.index) &&
           engine_on(peer.index).health() == health;
  };
  if (&waits == &waits_for_stops() && engine_is(Health::stopping)) {
    on_stop_reply(peer.index, reply);
  } else if (&waits == &background_ && engine_is(Health::catching_up)) {
    on_catch_up_reply(peer.index, reply);
  } else if (&waits == &background_) {
    peer.role == PeerRole::trainer ? on_checkpoint_reply(peer.index, reply) : on_started(peer, reply);
  } else if (peer.role == PeerRole::worker) {
    on_worker_reply(peer.index, reply, phase);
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

void Core::on_stop_reply(int device, const Message& reply) {
  const Peer peer{PeerRole::worker, device};
  if (const auto* error = std::get_if<Error>(&reply)) {
    lose(peer, complaint_in(device, *error));
  } else if (!std::holds_alternative<Ok>(reply)) {
    lose(peer, blame(peer, failure_in(reply)));
  } else {
    on_engine_stopped(device);
  }
}

// A worker's own failures already name it and the phase.
std::string Core::complaint_in(int device, const Error& error) const {
  if (error.code != ErrorCode::failed) {
    return blame({PeerRole::worker, device}, error.message);
  }
  return phase_of(stage_) == Phase::wake
             ? error.message + ". The device's leases: " + leases_[device].describe()
             : error.message;
}

void Core::on_worker_reply(int device, const Message& reply, std::optional<Phase> phase) {
  const Peer peer{PeerRole::worker, device};
  if (stage_ == Stage::roll_call) {
    return;
  }
  Complaint complaint;
  if (const auto* error = std::get_if<Error>(&reply)) {
    complaint = complaint_in(device, *error);
  } else if (stage_ == Stage::update || stage_ == Stage::shadow) {
    complaint = accept_update(device, reply);
  } else if (!std::holds_alternative<Ok>(reply)) {
    complaint = blame(peer, failure_in(reply));
  } else if (stage_ == Stage::sleep_engines ||
             (stage_ == Stage::join && servers_take_turns() && placement().has_engine(device))) {
    give_up_for_engine(device, kWholeEngine);
  } else if (stage_ == Stage::sleep_kv_cache) {
    give_up_for_engine(device, {Holding::kv_cache});
  }
  if (!complaint) {
    return;
  }
  if (stage_ == Stage::join) {
    lose(peer, *complaint);
  } else if (stage_ == Stage::shadow) {
    itineraries_.doubt(device);
    on_shadow_failed(placement().engine_on(device), *complaint, phase == Phase::copy);
  } else if (stage_ == Stage::pause || stage_ == Stage::update || stage_ == Stage::resume) {
    itineraries_.doubt(device);
    suspect(placement().engine_on(device), *complaint, phase == Phase::copy);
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

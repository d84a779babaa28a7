#include <fmt/core.h>

#include "coordinator/core/core.hpp"

namespace baton::core {

using namespace protocol;

void Core::open() {
  version_ = checkpoint_.version;
  rollouts_.emplace(setup_, checkpoint_);
  repairing_ = false;
  digests_.expect(checkpoint_.digests);
  for (int index = 0; index < placement().engines(); ++index) {
    Engine& engine = engines_[index];
    engine.life = trainer_life_;
    engine.lost_workers = false;
    if (engine.is_retiring() || has_keepers(index)) {
      engines_.set(engine, engine.is_retiring() ? Health::retired : Health::starting);
    } else {
      set_aside(index);
    }
  }
  for (int device = 0; device < placement().devices; ++device) {
    if (placement().trainer_on(device) ||
        (placement().has_engine(device) && engine_on(device).health() == Health::starting)) {
      launch_worker(device, waits_);
    }
  }
}

void Core::launch_worker(int device, Waits& waits) {
  running_workers_.insert(device);
  effects_.emplace_back(LaunchWorker{device});
  waits.begin({PeerRole::worker, device}, errand("to connect at start-up", startup_limit()), now_);
}

void Core::start_worker(int device, Waits& waits) {
  const bool has_engine = placement().has_engine(device);
  Start start = start_for(setup_, device, has_engine ? engine_on(device).life : 0);
  start.engine = has_engine && !engine_on(device).is_retiring();
  start.asleep = setup_.memory.offload || stage_ != Stage::join;
  start.faults = faults_.for_worker(device);
  const bool takes_memory = start.engine && (!start.asleep || placement().servers);
  if (!takes_memory || take_for_engine(device, kWholeEngine)) {
    call(waits, {PeerRole::worker, device}, std::move(start), {"at start-up", startup_limit()});
  }
}

void Core::dismiss(Peer peer, Waits& waits) {
  if (peer == kTask || running_workers_.erase(peer.index) > 0) {
    dismissed_.insert(peer);
    effects_.emplace_back(Dismiss{peer});
  }
  if (peer != kTask) {
    itineraries_.on_lost(peer.index);
  }
  if (dismissed_.contains(peer)) {
    // Nobody can say that a worker is gone whose host is cut off, until its keeper's lease has run out.
    const Limit limit =
        peer != kTask && setup_.job.cluster.is_networked()
            ? Limit{setup_.job.cluster.lease + kKillLimit.duration, "cluster.lease and a margin"}
            : kKillLimit;
    waits.begin(peer, errand("to end after SIGKILL", limit), now_);
  }
}

void Core::on(const Gone& gone) {
  const Peer peer = gone.peer;
  if (dismissed_.erase(peer) == 0 || winding_down_ || stage_ == Stage::halt) {
    return;
  }
  if (peer == kTask) {
    effects_.emplace_back(LaunchTask{});
    background_.begin(kTask, errand("to connect at its restart", startup_limit()), now_);
    return;
  }
  waits_.end(peer);
  background_.end(peer);
  if (stage_ == Stage::dismiss) {
    Holdings own{Holding::trainer_weights, Holding::optimizer};
    // Otherwise what an engine holds here goes with another worker, which may still be there.
    if (placement().has_engine(peer.index)) {
      own.insert(kWholeEngine.begin(), kWholeEngine.end());
    }
    for (const int device : placement().devices_behind(peer.index)) {
      give_up(device, device == peer.index ? own : kWholeEngine);
    }
  } else {
    on_engine_stopped(peer.index);
  }
}

void Core::on_engine_stopped(int device) {
  give_up_for_engine(device, kWholeEngine);
  end_stop(placement().engine_on(device));
}

void Core::end_stop(int index) {
  if (awaits_engine(waits_for_stops(), index)) {
    return;
  }
  Engine& engine = engines_[index];
  engines_.set(engine, engine.is_retiring() ? Health::retired : Health::waiting);
  if (!engine.is_retiring() && !servers_take_turns() && stage_ != Stage::join) {
    relaunch_engine(index);
  }
}

void Core::relaunch_engine(int index) {
  Engine& engine = engines_[index];
  if (engine.lost_workers && !has_keepers(index)) {
    set_aside(index);
    return;
  }
  engines_.set(engine, Health::starting);
  engine.life = ++last_life_;
  for (const int worker : placement().workers_of(index)) {
    if (engine.lost_workers) {
      launch_worker(worker, background_);
    } else if (!placement().servers || take_for_engine(worker, kWholeEngine)) {
      call(background_, {PeerRole::worker, worker},
           StartEngine{engine_rendezvous(setup_, index, engine.life), faults_.for_worker(worker)},
           errand("to restart its engine", startup_limit()));
    }
  }
}

// A server cannot start asleep, as the built-in engine does. It holds all its memory until it has answered.
bool Core::servers_take_turns() const { return placement().servers && setup_.memory.offload; }

bool Core::has_room_to_start(int engine) const {
  // A trainer that has yet to say hello has no lease, and is about to take one.
  if (stage_ == Stage::load && !placement().is_separate()) {
    return false;
  }
  return std::ranges::none_of(
      placement().devices_behind(placement().workers_of(engine).front()), [&](int device) {
        return leases_[device].holds(Holding::trainer_weights) || leases_[device].holds(Holding::optimizer);
      });
}

bool Core::must_trainers_wait() const {
  return servers_take_turns() && !placement().is_separate() && engines_.any({Health::starting});
}

void Core::on_started(Peer peer, const Message& reply) {
  if (peer != kTask) {
    if (!std::holds_alternative<Ok>(reply)) {
      lose({PeerRole::engine, peer.index}, failure_in(reply));
    } else if (!awaits_engine(background_, placement().engine_on(peer.index))) {
      Engine& engine = engine_on(peer.index);
      engines_.set(engine, engine.catch_up ? Health::stale : Health::fresh);
      engine.lost_workers = false;
      if (servers_take_turns()) {
        give_up_for_engine(peer.index, kWholeEngine);
      } else if (placement().servers) {
        engine.asleep_under_lease = kWholeEngine;
      }
    }
  } else if (const auto* prepared = std::get_if<Prepared>(&reply); prepared == nullptr) {
    lose(kTask, "the task process failed at its restart: " + failure_in(reply));
  } else {
    for (const Input& input : prepared->inputs.value_or(std::vector<Input>())) {
      if (std::ranges::count(setup_.inputs, input) == 0) {
        stop_soon(
            fmt::format("the task process was replaced, and {} has changed since the job began", input.key));
        return;
      }
    }
  }
}

}  // namespace baton::core

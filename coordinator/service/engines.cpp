#include <fmt/core.h>

#include "coordinator/service/service.hpp"

namespace baton::service {

using namespace core;
using namespace protocol;

const char* state_of(Health health) {
  switch (health) {
    case Health::starting:
      return "starting";
    case Health::stale:
      return "needs_update";
    case Health::updating:
    case Health::suspect:
    case Health::due:
      return "updating";
    case Health::verified:
      return "paused";
    case Health::serving:
      return "serving";
    case Health::stopping:
      return "stopping";
    case Health::retired:
      return "retired";
    default:
      return "unknown";
  }
}

void Service::launch_worker(int device) {
  running_workers_.insert(device);
  effects_.emplace_back(LaunchWorker{device});
  waits_.begin({PeerRole::worker, device}, {"to connect at start-up", startup_limit()}, now_);
}

void Service::on_worker_hello(Peer peer, RequestId id) {
  const int device = peer.index;
  if (const Wait* wait = waits_.find(peer);
      wait == nullptr || wait->request || !running_workers_.contains(device)) {
    answer(peer, id,
           Error{ErrorCode::refused, fmt::format("'hello' is not expected from {}", name_of(peer))});
    return;
  }
  answer(peer, id, Ok{});
  Start start = start_for(setup_, device,
                          placement().has_engine(device) ? engines_[placement().engine_on(device)].life : 0);
  start.asleep = is_ready_;
  start.faults = faults_.for_worker(device);
  call(waits_, device, std::move(start), startup_limit(), "at start-up");
}

void Service::on_worker_reply(int worker, const Message& reply) {
  const Peer peer{PeerRole::worker, worker};
  const Wait wait = *waits_.find(peer);
  waits_.end(peer);
  const int index = placement().engine_on(worker);
  if (is_ready_ && engines_[index].is_up()) {
    on_errand_reply(worker, wait, reply);
  } else if (!std::holds_alternative<Ok>(reply)) {
    const bool was_starting = is_ready_ && engines_[index].health == Health::starting;
    lose({was_starting ? PeerRole::engine : PeerRole::worker, worker}, failure_in(reply));
  } else if (!is_ready_) {
    is_ready_ = std::ranges::none_of(waits_.all(),
                                     [](const auto& entry) { return entry.first.role == PeerRole::worker; });
    for (int rank = 0; rank < placement().trainers && is_ready_; ++rank) {
      if (trainers_[rank].presence == Presence::greeting) {
        welcome(rank);
      }
    }
    for (Engine& engine : engines_) {
      engine.health = is_ready_ ? Health::stale : engine.health;
    }
  } else if (engines_[index].health == Health::stopping) {
    on_stopped(index);
  } else if (!awaits(index)) {
    engines_[index].health = Health::stale;
    engines_[index].lost_workers = false;
  }
}

void Service::lose(Peer peer, const std::string& reason) {
  if (ending_.failure) {
    return;
  }
  // Baton has no checkpoint of a service's trainer, which its worker takes with it.
  const bool takes_trainer = peer.role == PeerRole::worker && placement().trainer_on(peer.index);
  if (!setup_.job.recovery || !is_ready_ || takes_trainer) {
    fail(reason);
  } else {
    replace(placement().engine_on(peer.index), reason, peer.role == PeerRole::worker);
  }
}

void Service::replace(int index, const std::string& reason, bool with_workers) {
  const job::Recovery& policy = *setup_.job.recovery;
  Engine& engine = engines_[index];
  if (!engine.is({Health::stopping, Health::retired})) {
    engine.retiring = !engine.restarts.spend(updates_, policy.max_restarts);
    const auto* update = running<UpdateWeights>();
    effects_.emplace_back(RecoveryRecord{engine.retiring ? Remedy::retire : Remedy::restart,
                                         {PeerRole::engine, index},
                                         update != nullptr ? update->version : newest_.value_or(Version{0}),
                                         reason});
    if (running_) {
      running_->last_failure = reason;
    }
  } else if (!with_workers) {
    return;
  }
  if (const auto left = std::ranges::count(engines_, false, &Engine::retiring); left < policy.min_engines) {
    fail(fmt::format(
        "engine {} is retired after {} restarts (recovery.max_restarts), which leaves {} of the {} "
        "that recovery.min_engines asks for. Its last failure: {}",
        index, policy.max_restarts, left, policy.min_engines, reason));
    return;
  }
  Engine next;
  next.health = Health::stopping;
  next.restarts = engine.restarts;
  next.retiring = engine.retiring;
  // A worker's peers keep what they know of it, so the ranks of an engine get new workers all together.
  next.lost_workers = engine.lost_workers || with_workers;
  next.asleep = {Tag::weights, Tag::kv_cache};
  engine = std::move(next);
  if (!held()) {
    why_no_weights_ = fmt::format(
        "engine {} was lost, and its replacement needs an update before it serves: {}", index, reason);
  }
  take_back(index);
  for (const int device : placement().workers_of(index)) {
    const Peer worker{PeerRole::worker, device};
    if (!engine.lost_workers) {
      call(waits_, device, StopEngine{}, worker_limit(), "to stop its engine");
    } else if (running_workers_.erase(device) > 0) {
      effects_.emplace_back(Dismiss{worker});
      waits_.begin(worker, {"to end after SIGKILL", kKillLimit}, now_);
    }
  }
}

void Service::on(const Gone& gone) {
  if (gone.peer.role == PeerRole::worker && !ending_.failure) {
    waits_.end(gone.peer);
    on_stopped(placement().engine_on(gone.peer.index));
  }
}

void Service::on_stopped(int index) {
  if (Engine& engine = engines_[index]; !awaits(index)) {
    engine.health = engine.retiring ? Health::retired : Health::starting;
    engine.awaits_launch = !engine.retiring;
  }
}

void Service::relaunch(int index) {
  Engine& engine = engines_[index];
  engine.awaits_launch = false;
  engine.life = ++last_engine_life_;
  for (const int worker : placement().workers_of(index)) {
    if (engine.lost_workers) {
      launch_worker(worker);
    } else {
      call(waits_, worker,
           StartEngine{engine_rendezvous(setup_, index, engine.life), faults_.for_worker(worker)},
           startup_limit(), "to restart its engine");
    }
  }
}

// A server cannot start asleep. While the engines sleep, their memory is the trainer's.
bool Service::has_room_to_start() const {
  return !placement().servers || placement().is_separate() || asleep_.empty() ||
         (running<UpdateWeights>() != nullptr && std::ranges::none_of(engines_, &Engine::is_up));
}

bool Service::awaits(int engine) const {
  return std::ranges::any_of(placement().workers_of(engine),
                             [&](int worker) { return waits_.find({PeerRole::worker, worker}) != nullptr; });
}

bool Service::any_engine(std::initializer_list<Health> states) const {
  return std::ranges::any_of(engines_, [&](const Engine& engine) { return engine.is(states); });
}

std::optional<Version> Service::held() const {
  const auto holder =
      std::ranges::find_if(engines_, [](const Engine& engine) { return engine.holds.has_value(); });
  return holder == engines_.end() ? std::nullopt : holder->holds;
}

}  // namespace baton::service

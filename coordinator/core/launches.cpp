#include <fmt/core.h>

#include "coordinator/core/core.hpp"

namespace baton::core {
namespace {

using namespace protocol;

/// A process that is stuck in a driver can outlive SIGKILL, and its device is then of no more use.
constexpr Limit kKillLimit{std::chrono::seconds(60), "a fixed limit"};

}  // namespace

void Core::open() {
  version_ = checkpoint_.version;
  position_ = checkpoint_.position;
  repairing_ = false;
  digests_.expect(checkpoint_.digests);
  for (int index = 0; index < placement().engines(); ++index) {
    engines_[index].health = engines_[index].retiring ? Health::retired : Health::starting;
    engine_lives_[index] = trainer_life_;
  }
  for (int device = 0; device < placement().devices; ++device) {
    if (placement().trainer_on(device) || !engine_on(device).retiring) {
      launch_worker(device, waits_);
    }
  }
}

void Core::launch_worker(int device, Waits& waits) {
  running_workers_.insert(device);
  effects_.emplace_back(LaunchWorker{device});
  waits.begin({PeerRole::worker, device}, {"to connect at start-up", startup_limit()}, now_);
}

void Core::start_worker(int device, Waits& waits) {
  const bool has_engine = placement().has_engine(device);
  Start start = start_for(setup_, device, has_engine ? engine_lives_[placement().engine_on(device)] : 0);
  start.engine = has_engine && !engine_on(device).retiring;
  start.asleep = setup_.memory.offload || stage_ != Stage::join;
  start.faults = faults_.for_worker(device);
  if (!start.engine || start.asleep || take(device, {Holding::engine_weights, Holding::kv_cache})) {
    call(waits, {PeerRole::worker, device}, std::move(start), startup_limit(), "at start-up");
  }
}

void Core::dismiss(Peer peer, Waits& waits) {
  if (peer == kTask || running_workers_.erase(peer.index) > 0) {
    dismissed_.insert(peer);
    effects_.emplace_back(Dismiss{peer});
  }
  if (dismissed_.contains(peer)) {
    waits.begin(peer, {"to end after SIGKILL", kKillLimit}, now_);
  }
}

void Core::on(const Gone& gone) {
  const Peer peer = gone.peer;
  if (dismissed_.erase(peer) == 0 || winding_down_ || stage_ == Stage::halt) {
    return;
  }
  if (peer == kTask) {
    effects_.emplace_back(LaunchTask{});
    background_.begin(kTask, {"to connect at its restart", startup_limit()}, now_);
    return;
  }
  waits_.end(peer);
  if (stage_ == Stage::dismiss) {
    give_up(peer.index,
            {Holding::engine_weights, Holding::kv_cache, Holding::trainer_weights, Holding::optimizer});
  } else {
    on_engine_stopped(peer.index);
  }
}

void Core::on_engine_stopped(int device) {
  give_up(device, {Holding::engine_weights, Holding::kv_cache});
  const int index = placement().engine_on(device);
  if (awaits_engine(waits_, index)) {
    return;
  }
  Engine& engine = engines_[index];
  engine.health = engine.retiring ? Health::retired : Health::starting;
  if (engine.retiring) {
    return;
  }
  engine_lives_[index] = ++last_life_;
  for (const int rank : placement().devices_of(index)) {
    if (engine.lost_workers) {
      launch_worker(rank, background_);
    } else {
      call(background_, {PeerRole::worker, rank},
           StartEngine{engine_rendezvous(setup_, index, last_life_), faults_.for_worker(rank)},
           startup_limit(), "to restart its engine");
    }
  }
}

void Core::on_started(Peer peer, const Message& reply) {
  if (peer != kTask) {
    if (!std::holds_alternative<Ok>(reply)) {
      lose({PeerRole::engine, peer.index}, failure_in(reply));
    } else if (!awaits_engine(background_, placement().engine_on(peer.index))) {
      engine_on(peer.index).health = Health::stale;
      engine_on(peer.index).lost_workers = false;
    }
  } else if (const auto* prepared = std::get_if<Prepared>(&reply); prepared == nullptr) {
    lose(kTask, "the task process failed at its restart: " + failure_in(reply));
  } else {
    for (const Input& input : prepared->inputs.value_or(std::vector<Input>())) {
      if (std::ranges::count(setup_.inputs, input) == 0) {
        stop(fmt::format("the task process was replaced, and {} has changed since the job began", input.key));
        return;
      }
    }
  }
}

}  // namespace baton::core

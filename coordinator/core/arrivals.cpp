#include <fmt/core.h>

#include "coordinator/core/core.hpp"

namespace baton::core {

using namespace protocol;

void Core::on(const Joined& joined) {
  const int device = joined.device;
  keepers_.insert(device);
  effects_.emplace_back(DeviceRecord{device, DeviceChange::joined});
  waits_.end({PeerRole::keeper, device});
  background_.end({PeerRole::keeper, device});
  if (!placement().has_engine(device) || !has_keepers(placement().engine_on(device))) {
    return;
  }
  Engine& engine = engine_on(device);
  if (engine.standing() == Standing::out) {
    engines_.set(engine, Standing::newcomer);
  }
  if (engine.health() == Health::absent) {
    engines_.set(engine, Health::waiting);
  }
}

// A worker that was cut off is a failure like any other, and its Exited says more about it.
void Core::on(const Left& left) {
  const int device = left.device;
  keepers_.erase(device);
  effects_.emplace_back(DeviceRecord{device, left.for_good ? DeviceChange::left : DeviceChange::cut_off});
  if (stage_ == Stage::await_keepers && is_needed_to_start(device)) {
    await_keeper(device, waits_);
    return;
  }
  if (!placement().has_engine(device) || placement().trainer_on(device) || !setup_.job.recovery ||
      winding_down_ || stage_ == Stage::halt) {
    return;
  }
  const int index = placement().engine_on(device);
  Engine& engine = engines_[index];
  if (left.for_good && engine.is_counted_on() && engines_.counted_on() > setup_.job.recovery->min_engines) {
    count_out(index);
  }
  if (is_between_lives()) {
    return;
  }
  if (engine.health() == Health::absent) {
    set_aside(index);
  } else if (left.for_good) {
    stop_engine(index, /*with_workers=*/true);
  }
}

bool Core::has_keeper(int device) const {
  return !setup_.job.cluster.is_networked() || keepers_.contains(device);
}

bool Core::has_keepers(int engine) const {
  return std::ranges::all_of(placement().workers_of(engine), [&](int device) { return has_keeper(device); });
}

// After a roll-back, an engine that is away must not hold up the others.
bool Core::is_needed_to_start(int device) const {
  return placement().trainer_on(device) ||
         (trainer_life_ == 0 && placement().has_engine(device) && !placement().is_spare(device));
}

void Core::await_keepers() {
  for (int device = 0; device < placement().devices; ++device) {
    if (is_needed_to_start(device)) {
      await_keeper(device, waits_);
    }
  }
}

void Core::await_keeper(int device, Waits& waits) {
  if (const Peer keeper{PeerRole::keeper, device}; !has_keeper(device) && waits.find(keeper) == nullptr) {
    waits.begin(keeper,
                errand(fmt::format("to join as device {} (baton-worker --join)", device), startup_limit()),
                now_);
  }
}

void Core::set_aside(int index) {
  Engine& engine = engines_[index];
  engines_.set(engine, Health::absent);
  engine.lost_workers = true;
  for (const int device : placement().workers_of(index)) {
    if (engine.is_counted_on()) {
      await_keeper(device, background_);
    }
  }
}

void Core::count_out(int index) {
  engines_.set(engines_[index], Standing::out);
  for (const int device : placement().workers_of(index)) {
    background_.end({PeerRole::keeper, device});
  }
}

void Core::give_up_on(int device, const std::string& reason) {
  effects_.emplace_back(DeviceRecord{device, DeviceChange::given_up});
  count_out(placement().engine_on(device));
  // Without recovery, an engine is only ever absent as a spare, which nobody waits for.
  if (const int least = setup_.job.recovery.value().min_engines;
      needs_engines() && engines_.counted_on() < least) {
    stop(fmt::format("{}. That leaves {} of the {} engines that recovery.min_engines asks for", reason,
                     engines_.counted_on(), least));
  }
}

}  // namespace baton::core

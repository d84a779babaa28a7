#include "tests/simulation/draw.hpp"

#include <algorithm>

#include "coordinator/job/faults.hpp"
#include "tests/simulation/setup.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;

/// On both sides of each of the job's limits.
constexpr std::array kLengths{3, 40, 400, 2'500, 8'000, 9'990, 11'000, 13'000, 21'000, 35'000, 70'000};
constexpr Milliseconds kForever = std::chrono::hours(1000);
constexpr int kCuesPerDeviceAndStep = 50;

template <class Enum>
Enum up_to(Enum last, Random& random) {
  return static_cast<Enum>(random.between(0, static_cast<int>(last)));
}

}  // namespace

Swarm::Swarm(std::uint64_t seed) : random_(seed) {
  draw_shape();
  const bool gentle = random_.one_in(3);
  if (gentle) {
    job_.shape.halt = 0;
    job_.shape.max_restarts = kGenerousRestarts;
    kinds_ = {Kind::crash, Kind::crash, Kind::crash, Kind::pause, Kind::pause, Kind::pause_coordinator};
  } else {
    for (int count = random_.between(1, 5); count > 0; --count) {
      // Most of recovery follows a crash or a failure, and other mishaps tell most in the middle of it.
      kinds_.push_back(random_.one_in(3) ? random_.pick(std::array{Kind::crash, Kind::fail})
                                         : up_to(Kind::signal, random_));
    }
  }
  if (job_.shape.host_size > 0) {
    kinds_.resize(random_.one_in(3) ? 0 : kinds_.size());
    kinds_.insert(kinds_.end(), {Kind::partition, Kind::partition, Kind::leave});
  }
  for (int count = random_.between(1, 4); count > 0; --count) {
    victims_.push_back(random_.one_in(4) ? PeerRole::engine : up_to(PeerRole::trainer, random_));
  }
  if (random_.one_in(3)) {
    draw_faults(gentle);
  }
  mishaps_left_ = random_.between(1, 8);
  cues_until_next_ = draw_gap();
}

void Swarm::draw_shape() {
  const auto flag = [&](int odds) { return static_cast<int>(random_.one_in(odds)); };
  do {
    // A braced list is evaluated in order.
    job_.shape = {.devices = random_.between(1, 4),
                  .trainer_devices = random_.one_in(2) ? 0 : random_.between(1, 2),
                  .engine_ranks = random_.between(1, 2),
                  .servers = flag(2),
                  .offload = flag(2),
                  .compressed_tensors = flag(3),
                  .fp8 = flag(3),
                  .digest = 1 - flag(4),
                  .probe = 1 - flag(4),
                  .steps = random_.between(1, 4),
                  .prompts = random_.between(1, 4),
                  .samples = random_.between(1, 2),
                  .rows = random_.between(2, 7),
                  .checkpoint_every = random_.between(1, 3),
                  .halt = flag(8),
                  .update_retries = random_.between(0, 2),
                  .max_restarts = random_.between(0, 3),
                  .min_engines = 1 + flag(5),
                  .sharded = flag(2),
                  .saves_checkpoints = 1 - flag(6),
                  .republishes = 1 - flag(6),
                  .timing = random_.between(0, 999)};
  } while (!is_sound(job_.shape));
  draw_rollouts();
  if (random_.one_in(3)) {
    draw_hosts();
  }
  if (Shape& shape = job_.shape; shape.max_staleness > 0 && shape.trainer_devices > 0 && random_.one_in(2)) {
    shape.shadow = 1;
    shape.offload = shape.servers = 0;
  }
}

// Relays and newcomers need more engines than the other jobs have.
void Swarm::draw_hosts() {
  Shape& shape = job_.shape;
  do {
    shape.devices = random_.between(2, 6);
    shape.trainer_devices = random_.one_in(6) ? 0 : random_.between(1, 2);
    shape.host_size = random_.pick(std::array{1, 1, 2, 3});
    shape.spare_devices = random_.between(0, 2);
  } while (!is_sound(shape));
  shape.nccl = static_cast<int>(random_.one_in(5));
  shape.lease = random_.pick(std::array{4, 16, 30});
}

void Swarm::draw_rollouts() {
  Shape& shape = job_.shape;
  const auto flag = [&](int odds) { return static_cast<int>(random_.one_in(odds)); };
  shape.max_tokens = random_.pick(std::array{1, 1, 3, 6});
  shape.unscorable = flag(4);
  shape.slow_task = flag(3);
  shape.saves_samples = flag(2);
  if (random_.one_in(6)) {
    shape.eval_sets = random_.between(1, 2);
    shape.eval_every = random_.between(1, 3);
  }
  if (random_.one_in(3)) {
    return;
  }
  shape.max_staleness = random_.pick(std::array{0, 1, 1, 2});
  shape.oversample = random_.one_in(2) ? -1 : random_.between(0, 5);
  shape.gpus = flag(2);
  shape.max_batch = random_.one_in(2) ? shape.max_batch : random_.between(1, 4);
  shape.filter = random_.one_in(4) ? random_.between(1, 3) : 0;
  shape.turns = flag(4);
  // A group can starve only in a longer job.
  shape.steps += random_.one_in(12) ? 4 : 0;
}

void Swarm::draw_faults(bool only_blows) {
  const Shape& shape = job_.shape;
  for (const int count = random_.between(1, 3); std::ssize(job_.faults) < count;) {
    Fault fault{.at = up_to(Phase::checkpoint, random_),
                .worker = random_.between(0, shape.devices - 1),
                .version = Version{random_.between(0, shape.steps)},
                .action = up_to(FaultAction::delay, random_),
                .role = up_to(PeerRole::trainer, random_)};
    fault.seconds = fault.action == FaultAction::delay ? random_.pick(kLengths) / 1000.0 : 0;
    if (is_sound(shape, fault) && !(only_blows && job::spoils_an_answer(fault.action))) {
      job_.faults.insert(job_.faults.end(), random_.one_in(4) ? 2 : 1, fault);
    }
  }
}

std::optional<Mishap> Swarm::draw(Site site, Peer peer, std::string_view what, int nth) {
  if (mishaps_left_ == 0 || --cues_until_next_ > 0) {
    return std::nullopt;
  }
  Mishap mishap{{site, peer, std::string(what), nth}, random_.pick(kinds_)};
  const Kind kind = mishap.kind;
  // Notices of phases are most of the messages, and matter least.
  if (!is_sound(job_.shape, mishap.cue, kind) || (what.starts_with("phase_") && !random_.one_in(4))) {
    return std::nullopt;
  }
  if (has_victim(kind)) {
    mishap.victim = draw_victim(needs_hosts(kind) ? PeerRole::worker : random_.pick(victims_), peer);
  }
  if (strikes_a_process(kind) && random_.one_in(3)) {
    mishap.after = Milliseconds(random_.between(1, random_.one_in(2) ? 20 : 1500));
  }
  if ((kind == Kind::pause || needs_hosts(kind)) && random_.one_in(3)) {
    mishap.length = kForever;
  } else if (kind == Kind::repeat || kind == Kind::reorder || kind == Kind::stall || kind == Kind::pause ||
             kind == Kind::pause_coordinator || needs_hosts(kind)) {
    mishap.length = Milliseconds(random_.pick(kLengths));
  }
  --mishaps_left_;
  // What goes wrong during a recovery is the hardest to get right.
  cues_until_next_ = random_.one_in(2) ? random_.between(1, 12 * job_.shape.devices) : draw_gap();
  return mishap;
}

Peer Swarm::draw_victim(PeerRole role, Peer near) {
  const core::Placement placement = job_.shape.placement();
  const int count = std::array{1, placement.devices, placement.engine_devices, placement.trainers}.at(
      static_cast<std::size_t>(role));
  const int index = near.index < count && random_.one_in(2) ? near.index : random_.between(0, count - 1);
  const bool is_there = role == PeerRole::engine ? placement.has_engine(index)
                                                 : role != PeerRole::worker || placement.has_worker(index);
  return {role, is_there ? index : placement.workers_of(placement.engine_on(index)).front()};
}

int Swarm::draw_gap() {
  return random_.between(
      1, kCuesPerDeviceAndStep * job_.shape.placement().engine_devices * (job_.shape.steps + 1));
}

}  // namespace baton::simulation

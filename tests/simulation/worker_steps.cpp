#include <numeric>

#include "tests/simulation/server.hpp"
#include "tests/simulation/trainer.hpp"
#include "tests/simulation/worker.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;
using core::Holding;
using worker::Action;

constexpr std::chrono::microseconds kHop{kWire.least_us};

bool is_sabotaged(const worker::Perform& step, FaultAction action) {
  return step.sabotage && step.sabotage->action == action;
}

}  // namespace

void Worker::perform(const worker::Perform& step, OnOutcome done) {
  if (world_.shape.shadow != 0 && (step.action == Action::probe || step.action == Action::swap)) {
    run_->engine->perform_on_arena(step, std::move(done));
  } else if (!worker::is_the_workers_own(step.action)) {
    run_->engine->perform(step.action, step.version, std::move(done));
  } else if (server_ && ServerEngine::takes_part_in(step.action)) {
    run_->engine->perform(
        step.action, step.version,
        while_running([this, step, copy = copies_, done = std::move(done)](const worker::Outcome& outcome) {
          if (copy == copies_) {
            outcome.failure ? done(outcome) : perform_own(step, done);
          }
        }));
  } else {
    perform_own(step, std::move(done));
  }
}

void Worker::perform_own(const worker::Perform& step, OnOutcome done) {
  if (step.action == Action::copy) {
    return copy(step, std::move(done));
  }
  // As on the worker's one background thread, this goes on when it is no longer awaited.
  queue_work([this, step, done = std::move(done)]() mutable {
    const Luck luck = world_.meet(Site::in, peer(), name_of(step.action), kShortWork);
    after(luck.time, [this, step, luck, done = std::move(done)] {
      worker::Outcome outcome = luck.kind == Kind::fail ? worker::Outcome{"it failed"} : work_on_arena(step);
      end_work();
      done(std::move(outcome));
    });
  });
}

worker::Outcome Worker::work_on_arena(const worker::Perform& step) {
  if (step.action == Action::map_weights) {
    if (!server_) {
      hold(Holding::engine_weights);
    }
    return {};
  }
  if (step.action == Action::discard_weights) {
    std::ranges::for_each(arenas_, &Arena::discard);
  }
  if (step.action == Action::discard_weights || step.action == Action::park_weights) {
    release(Holding::engine_weights);
    return {};
  }
  require_arena(step.action);
  Arena& arena = arenas_.at(step.arena);
  if (step.action == Action::restore) {
    arena.restore();
  } else if (step.action == Action::finalize && !is_sabotaged(step, FaultAction::drop)) {
    arena.finalize();
    if (is_sabotaged(step, FaultAction::corrupt)) {
      arena.flip_a_bit();
    }
  } else if (step.action == Action::check_coverage && !arena.is_covered()) {
    return {"coverage: a bucket is missing"};
  } else if (step.action == Action::check_digest) {
    const int rank = world_.setup.placement.engine_rank_on(peer().index);
    return arena.weights() == arena.sent() ? worker::Outcome{.digest = mix(arena.sent(), rank)}
                                           : worker::Outcome{"digest: the bytes differ"};
  }
  return {};
}

void Worker::copy(const worker::Perform& step, OnOutcome done) {
  require_arena(step.action);
  arenas_.at(step.arena).begin_copy();
  std::vector<int> ranks{world_.setup.placement.source_of(peer().index)};
  if (world_.shape.sharded != 0) {
    ranks.resize(world_.setup.placement.trainers);
    std::iota(ranks.begin(), ranks.end(), 0);
  }
  const Luck luck = world_.meet(Site::in, peer(), "copy", kShortWork);
  const auto write = [this, step, luck, copy = copies_, done = std::move(done)](std::optional<Weights> sent) {
    if (copy != copies_) {
      return;
    }
    if (!sent || luck.kind == Kind::fail) {
      return done({sent ? "the transport failed" : "the trainer does not offer that version"});
    }
    if (!is_sabotaged(step, FaultAction::drop)) {
      arenas_.at(step.arena).end_copy(*sent);
    }
    if (is_sabotaged(step, FaultAction::corrupt) || luck.kind == Kind::garble) {
      arenas_.at(step.arena).flip_a_bit();
    }
    done({});
  };
  after(luck.time + from_seconds(step.sabotage ? step.sabotage->seconds : 0),
        [this, ranks, version = step.version, write] { fetch(ranks, version, std::nullopt, write); });
}

void Worker::fetch(std::vector<int> ranks, Version version, std::optional<Weights> so_far, OnWeights done) {
  const int rank = ranks.back();
  ranks.pop_back();
  const auto take = [this, ranks, version, so_far, done = std::move(done)](std::optional<Weights> offer) {
    if (offer && so_far && offer != so_far) {
      offer = mix(*offer, *so_far);
    }
    !offer || ranks.empty() ? done(offer) : fetch(ranks, version, offer, done);
  };
  const core::Placement& placement = world_.setup.placement;
  placement.streams&& placement.device_of(rank) != peer().index ? read_mirror(rank, version, take)
                                                                : read_trainer(rank, version, take);
}

// A request goes through the rank's own worker both ways, and is never answered if either is dead.
void Worker::read_trainer(int rank, Version version, const OnWeights& done) {
  auto* relay =
      static_cast<Worker*>(world_.newest({PeerRole::worker, world_.setup.placement.device_of(rank)}));
  Trainer* trainer = relay->trainer_;
  const auto serve = [=, this] {
    relay->after(kHop,
                 [=, this, offer = trainer->offer(version)] { relay->hop(*this, [=] { done(offer); }); });
    trainer->end_work();
  };
  if (trainer != nullptr) {
    hop(*relay, [=] { trainer->after(kHop, [=] { trainer->queue_work(serve); }); });
  }
}

void Worker::require_arena(Action action) const {
  if (!server_ && !holds(Holding::engine_weights)) {
    violate("lease", "{} is asked to {} while its weights are asleep", name_of(peer()), name_of(action));
  }
}

}  // namespace baton::simulation

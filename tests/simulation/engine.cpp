#include "tests/simulation/engine.hpp"

namespace baton::simulation {

using namespace protocol;
using core::Holding;
using worker::Action;

void Engine::load(const std::optional<std::string>& rendezvous, OnOutcome done) {
  work("load", kStartUp, false, [this, rendezvous, done = std::move(done)](bool loaded) {
    const auto report = [this, done](bool ok) {
      answer([done, ok] { done(ok ? worker::Outcome{} : worker::Outcome{"the engine failed load_model"}); });
    };
    if (!loaded || !rendezvous) {
      return report(loaded);
    }
    group_ = &world_.group_at(*rendezvous, world_.shape.engine_ranks);
    group_->join(*this, world_.setup.job.cluster.startup_timeout,
                 [report](auto met) { report(met.has_value()); });
  });
}

void Engine::perform(Action action, Version version, OnOutcome done) {
  work(name_of(action), kShortWork, action == Action::probe,
       [this, action, version, done = std::move(done)](bool ok) mutable {
         answer([done = std::move(done),
                 outcome = ok ? apply(action, version) : worker::Outcome{"the engine failed"}] {
           done(outcome);
         });
       });
}

void Engine::perform_on_arena(const worker::Perform& step, OnOutcome done) {
  work(name_of(step.action), kShortWork, true, [this, step, done = std::move(done)](bool ok) mutable {
    const Arena& other = arenas_.at(step.arena);
    if (ok && step.action == Action::swap) {
      world_.judge.count(Branch::swapped);
      served_arena_ = step.arena;
      version_ = step.version;
    }
    ok = ok && (step.action == Action::swap || other.weights() == other.sent());
    answer([done = std::move(done), ok] {
      done(ok ? worker::Outcome{} : worker::Outcome{"the engine failed"});
    });
    step_ == Step::waiting_for_ranks ? meet_ranks() : begin_step("decode");
  });
}

worker::Outcome Engine::apply(Action action, Version version) {
  if (action == Action::pause || action == Action::abort) {
    version_.reset();
    stop_decoding();
    if (action == Action::abort) {
      abort_requests();
    }
  } else if (action == Action::resume) {
    version_ = version;
    begin_step("decode");
  } else if (action == Action::sleep_weights || action == Action::wake_weights) {
    set_awake(Holding::engine_weights, action == Action::wake_weights);
  } else if (action == Action::sleep_kv_cache || action == Action::wake_kv_cache) {
    set_awake(Holding::kv_cache, action == Action::wake_kv_cache);
  } else if (action == Action::probe) {
    require_awake();
    if (arena().weights() != arena().sent()) {
      return {"probe: garbage"};
    }
  }
  return {};
}

void Engine::set_awake(Holding holding, bool awake) {
  if (awake) {
    awake_.insert(holding);
  } else {
    awake_.erase(holding);
  }
  move_memory(holding, awake);
}

// The weights are in the worker's arena.
void Engine::move_memory(Holding holding, bool awake) {
  if (holding == Holding::kv_cache) {
    awake ? hold(holding) : release(holding);
  }
}

void Engine::work(std::string_view what, Span span, bool in_lockstep, std::function<void(bool)> then) {
  after({}, [=, this, then = std::move(then)]() mutable {
    queue_work([=, this, then = std::move(then)]() mutable {
      const Luck luck = world_.meet(Site::in, peer(), what, span);
      after(luck.time, [=, this, then = std::move(then)] {
        if (luck.kind == Kind::fail || !in_lockstep || group_ == nullptr) {
          return then(luck.kind != Kind::fail);
        }
        group_->all_reduce(*this, 0, world_.setup.job.update.timeout * 9 / 10,
                           [then](auto sum) { then(sum.has_value()); });
      });
    });
  });
}

void Engine::answer(Job job) {
  tell_worker(std::move(job));
  end_work();
}

void Engine::tell_worker(Job job) {
  worker_.after(std::chrono::microseconds(kWire.least_us), std::move(job));
}

void Engine::require_awake() const {
  if (awake_ != core::kWholeEngine) {
    violate("gate", "{} must compute while it is asleep", name_of(peer()));
  }
}

}  // namespace baton::simulation

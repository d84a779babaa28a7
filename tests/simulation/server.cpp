#include "tests/simulation/server.hpp"

namespace baton::simulation {

using namespace protocol;
using core::Holding;
using worker::Action;

bool ServerEngine::takes_part_in(Action action) {
  return action == Action::restore || action == Action::copy || action == Action::finalize ||
         action == Action::check_coverage;
}

void ServerEngine::load(const std::optional<std::string>& rendezvous, OnOutcome done) {
  for (const Holding holding : core::kWholeEngine) {
    hold(holding);
    awake_.insert(holding);
  }
  Engine::load(rendezvous, std::move(done));
}

void ServerEngine::perform(Action action, Version version, OnOutcome done) {
  ++unanswered_;
  Engine::perform(action, version, [this, done = std::move(done)](worker::Outcome outcome) {
    --unanswered_;
    done(std::move(outcome));
  });
}

worker::Outcome ServerEngine::apply(Action action, Version version) {
  if (!takes_part_in(action)) {
    // Each update starts with a pause, so one that is open by then was left so.
    spoilt_ = spoilt_ || update_is_open_;
    return Engine::apply(action, version);
  }
  if (spoilt_) {
    world_.judge.count(Branch::spoilt_server);
    return {"the server must be restarted"};
  }
  if (!awake_.contains(Holding::engine_weights)) {
    violate("lease", "{} is asked to {} while its weights are asleep", name_of(peer()), name_of(action));
  }
  update_is_open_ = action != Action::check_coverage;
  return {};
}

void ServerEngine::move_memory(Holding holding, bool awake) {
  if (sleeps_) {
    awake ? hold(holding) : release(holding);
  }
}

}  // namespace baton::simulation

#include "tests/simulation/simulation.hpp"

#include "coordinator/job/faults.hpp"
#include "tests/simulation/coordinator.hpp"
#include "tests/simulation/setup.hpp"
#include "tests/simulation/trainer.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;

bool is_pause(Kind kind) {
  return kind == Kind::pause || kind == Kind::pause_coordinator || needs_hosts(kind);
}

/// The cases in which crashes and pauses end a job that has restarts left.
bool ends_by_policy(const World& world, const Coordinator& coordinator) {
  const core::End& end = *coordinator.end();
  const auto names = [&](const char* words) { return end.failure->find(words) != std::string::npos; };
  const bool paused =
      std::ranges::any_of(world.troubles.mishaps, is_pause) ||
      std::ranges::count(world.troubles.faults, FaultAction::crash) < std::ssize(world.troubles.faults);
  const bool late_at_first_start = paused && !coordinator.has_started_up();
  // A job whose model is saved is not trained again for the sake of a clean exit.
  const bool lost_after_saving =
      world.disk.model && end.checkpoint != Version{world.shape.steps} && coordinator.has_heard_all_leave();
  // Deadlines pass while the coordinator is frozen, and this is the one that nothing makes up for.
  const bool missed_a_death =
      std::ranges::count(world.troubles.mishaps, Kind::pause_coordinator) > 0 && names("after SIGKILL");
  const bool stayed_away =
      names("to join as device") && (world.troubles.time_away > world.setup.job.cluster.startup_timeout / 2 ||
                                     std::ranges::count(world.troubles.mishaps, Kind::pause_coordinator) > 0);
  return late_at_first_start || lost_after_saving || missed_a_death || stayed_away;
}

bool must_survive(const World& world, const Coordinator& coordinator) {
  const auto& mishaps = world.troubles.mishaps;
  const auto& faults = world.troubles.faults;
  if (world.troubles.are_none()) {
    return true;
  }
  return world.shape.halt == 0 && world.shape.max_restarts >= kGenerousRestarts &&
         std::ranges::all_of(mishaps, [](Kind kind) { return kind == Kind::crash || is_pause(kind); }) &&
         std::ranges::none_of(faults, job::spoils_an_answer) && !ends_by_policy(world, coordinator);
}

/// Whether the job is done. Since a run with no trouble must finish, and troubles run out, it will be.
bool run_once(const core::Setup& setup, Fate& fate, Judge& judge, Disk& disk) {
  World world(setup, fate, judge, disk);
  const Coordinator& coordinator = world.play();
  const std::optional<core::End>& end = coordinator.end();
  if (!end || !end->failure) {
    return end.has_value();
  }
  if (must_survive(world, coordinator)) {
    violate("progress", "a run that should have finished has failed: {}", *end->failure);
  }
  if (world.troubles.mishaps == std::vector{Kind::signal} && world.troubles.faults.empty() &&
      world.shape.saves_checkpoints != 0) {
    if (!end->signal || end->checkpoint != Version{judge.step()}) {
      violate("checkpoint", "a signal after step {} leaves a checkpoint of version {}: {}", judge.step(),
              end->checkpoint, *end->failure);
    }
    judge.count(Branch::checkpoint_on_signal);
  }
  return false;
}

/// Returns the weights of each version.
std::vector<Weights> play(Fate& fate, std::vector<Weights> lineage, Detail detail, Outcome& outcome) {
  const core::Setup setup = setup_of(fate.script());
  Disk disk;
  Judge judge(fate.script().shape, setup, disk, std::move(lineage), detail, outcome);
  while (!run_once(setup, fate, judge, disk)) {
  }
  judge.check_result();
  return judge.lineage();
}

/// From a run on one device, so the result must not depend on the placement either.
std::vector<Weights> unbroken_lineage(const Shape& shape) {
  if (!shape.is_plain()) {
    return {kFirstWeights};
  }
  static std::map<std::array<int, 5>, std::vector<Weights>> known;
  std::vector<Weights>& lineage =
      known[{shape.prompts, shape.samples, shape.rows, shape.max_tokens, shape.unscorable}];
  if (std::ssize(lineage) <= shape.steps) {
    Fate calm(Script{{.steps = shape.steps,
                      .prompts = shape.prompts,
                      .samples = shape.samples,
                      .rows = shape.rows,
                      .max_tokens = shape.max_tokens,
                      .unscorable = shape.unscorable}});
    Outcome unused;
    lineage = play(calm, {kFirstWeights}, Detail::none, unused);
  }
  return lineage;
}

Outcome outcome_of(Fate fate, Detail detail) {
  Outcome outcome;
  try {
    play(fate, unbroken_lineage(fate.script().shape), detail, outcome);
  } catch (const Violation& violation) {
    outcome.violation = violation;
  } catch (const std::exception& error) {
    outcome.violation = {"no_exception", error.what()};
  }
  outcome.script = fate.script();
  return outcome;
}

std::vector<Script> simpler_than(const Script& script) {
  std::vector<Script> simpler;
  for (std::ptrdiff_t index = 0; index < std::ssize(script.mishaps); ++index) {
    auto& mishaps = simpler.emplace_back(script).mishaps;
    mishaps.erase(mishaps.begin() + index);
    simpler.emplace_back(script).mishaps[index].after = {};
    int& nth = simpler.emplace_back(script).mishaps[index].cue.nth;
    nth = std::max(1, nth - 1);
  }
  for (std::ptrdiff_t index = 0; index < std::ssize(script.faults); ++index) {
    auto& faults = simpler.emplace_back(script).faults;
    faults.erase(faults.begin() + index);
  }
  for (const auto& [name, field] : kShapeFields) {
    simpler.emplace_back(script).shape.*field = Shape{}.*field;
  }
  std::erase_if(simpler, [&](const Script& other) { return other == script || !is_sound(other); });
  return simpler;
}

}  // namespace

Outcome simulate(std::uint64_t seed, Detail detail) { return outcome_of(Fate(seed), detail); }

Outcome simulate(const Script& script, Detail detail) {
  if (!is_sound(script)) {
    throw std::invalid_argument(
        "the script's job cannot be loaded, or lacks the check for one of its faults");
  }
  return outcome_of(Fate(script), detail);
}

Outcome shrink(Outcome failing) {
  for (const Script& script : simpler_than(failing.script)) {
    if (Outcome outcome = simulate(script);
        outcome.violation && outcome.violation->promise == failing.violation->promise) {
      return shrink(std::move(outcome));
    }
  }
  return failing;
}

}  // namespace baton::simulation

#pragma once

#include <boost/describe/enum.hpp>
#include <boost/describe/enum_to_string.hpp>
#include <cstdint>
#include <optional>

namespace baton::protocol {

/// Step n trains on rollouts and publishes version n.
enum class Version : std::int32_t {};

constexpr std::int32_t format_as(Version version) { return static_cast<std::int32_t>(version); }
constexpr Version next(Version version) { return Version{format_as(version) + 1}; }

/// A worker's lifecycle runs those up to `wake`. The rest of a step's phases only place faults.
BOOST_DEFINE_ENUM_CLASS(Phase, pause, flush, restore, copy, finalize, verify, continue_generation, sleep,
                        wake, take_prompts, generate, score, train, checkpoint)
BOOST_DEFINE_ENUM_CLASS(PhaseStatus, ok, failed, skipped)
BOOST_DEFINE_ENUM_CLASS(FaultAction, fail, crash, hang, corrupt, drop, delay)
/// A keeper is `baton-worker --join`, which starts and ends one worker for a coordinator on another host.
BOOST_DEFINE_ENUM_CLASS(PeerRole, task, worker, engine, trainer, keeper)

/// The parts of a process's memory that sleep. Engines have the first two, trainers the first and last.
BOOST_DEFINE_ENUM_CLASS(Tag, weights, kv_cache, optimizer)

template <class Enum>
const char* name_of(Enum value) {
  return boost::describe::enum_to_string(value, "unknown");
}

/// What a rehearsal does to a process: SIGKILL, SIGSTOP and SIGCONT.
BOOST_DEFINE_ENUM_CLASS(Blow, kill, freeze, thaw)

/// A rehearsed fault. It fires once, when the phase begins for the version.
struct Fault {
  Phase at;
  /// The device of the victim, unless that is the task process.
  int worker;
  Version version;
  FaultAction action;
  /// How long a `delay` lasts.
  double seconds = 0;
  std::optional<PeerRole> role;

  PeerRole victim() const { return role.value_or(PeerRole::worker); }
  bool operator==(const Fault&) const = default;
};

}  // namespace baton::protocol

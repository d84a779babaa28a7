#pragma once

#include <boost/describe/enum.hpp>
#include <deque>

namespace baton::core {

/// A stage ends when everyone that it awaits has answered.
BOOST_DEFINE_ENUM_CLASS(Stage, join, load, take_prompts, generate, score, await_trainers, sleep_engines,
                        wake_trainers, train, compare_trainers, sleep_optimizer, wake_weights, pause, update,
                        sleep_trainers, wake_kv_cache, resume, commit, save, leave, halt)

using Agenda = std::deque<Stage>;

/// From the launch to an open gate on version 0.
Agenda opening(bool offload);
/// One step: rollout, training and the update.
Agenda turn(bool offload);
Agenda closing(bool offload);

}  // namespace baton::core

#pragma once

#include <boost/describe/enum.hpp>
#include <deque>
#include <optional>

#include "protocol/vocabulary.hpp"

namespace baton::core {

/// A stage ends when everyone that it awaits has answered. It asks only those who need it: what is awake is
/// not woken, and an engine that holds the version is not updated.
BOOST_DEFINE_ENUM_CLASS(Stage, join, load, take_prompts, generate, score, await_trainers, sleep_engines,
                        wake_trainers, train, compare_trainers, sleep_optimizer, wake_weights, pause, update,
                        review_copy, sleep_trainers, wake_kv_cache, resume, review_gates, commit, save, leave,
                        roll_call, judge, sleep_kv_cache, wake_trainer_weights, republish, await_engines,
                        make_room, await_servers, end_repair, dismiss, wind_down, stop, halt, evaluate,
                        recall, shed, reopen, await_saved_samples, give_up, await_keepers, shadow,
                        review_shadow)

/// Until a step is filled, the stage is whichever of these three holds it up.
inline bool is_gathering(Stage stage) {
  return stage == Stage::take_prompts || stage == Stage::generate || stage == Stage::score;
}

using Agenda = std::deque<Stage>;

/// From the launch to open gates on the version that the job starts from.
Agenda opening();
/// One step: rollout, training and the update.
Agenda turn();
Agenda closing();

/// Another round of the update, for engines that are still without the version. It ends with `review`.
Agenda second_round(Stage review);
/// In a rollout that has lost all its engines: their replacements get the version that was being served.
Agenda repair();

/// The phase that a stage begins with, for faults.
std::optional<protocol::Phase> phase_of(Stage stage);

}  // namespace baton::core

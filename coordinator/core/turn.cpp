#include "coordinator/core/turn.hpp"

namespace baton::core {
namespace {

using enum Stage;

bool moves_memory(Stage stage) {
  return stage == sleep_engines || stage == wake_trainers || stage == sleep_optimizer ||
         stage == wake_weights || stage == sleep_trainers || stage == wake_kv_cache;
}

Agenda fitted(Agenda agenda, bool offload) {
  if (!offload) {
    std::erase_if(agenda, moves_memory);
  }
  return agenda;
}

Agenda then_update(Agenda agenda) {
  agenda.insert(agenda.end(), {compare_trainers, sleep_optimizer, wake_weights, pause, update, sleep_trainers,
                               wake_kv_cache, resume, commit});
  return agenda;
}

}  // namespace

Agenda opening(bool offload) { return fitted(then_update({join, load}), offload); }

Agenda turn(bool offload) {
  return fitted(
      then_update({take_prompts, generate, score, await_trainers, sleep_engines, wake_trainers, train}),
      offload);
}

Agenda closing(bool offload) {
  return fitted({await_trainers, sleep_engines, wake_trainers, save, leave}, offload);
}

}  // namespace baton::core

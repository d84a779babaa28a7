#include "coordinator/core/turn.hpp"

namespace baton::core {
namespace {

using enum Stage;

Agenda operator+(Agenda first, const Agenda& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Agenda copy_weights() { return {wake_weights, pause, update, review_copy}; }

Agenda open_gates() { return {sleep_trainers, wake_kv_cache, resume, review_gates}; }

Agenda install() {
  return Agenda{compare_trainers, sleep_optimizer, shadow, review_shadow} + copy_weights() + open_gates() +
         Agenda{commit};
}

}  // namespace

Agenda opening() { return Agenda{await_keepers, join, load} + install(); }

Agenda turn() {
  return Agenda{take_prompts,  recall,        await_trainers, sleep_engines,
                await_servers, wake_trainers, train,          await_saved_samples} +
         install();
}

Agenda closing() {
  return {recall, await_trainers, sleep_engines, await_servers, wake_trainers, save, leave};
}

Agenda second_round(Stage review) {
  return Agenda{sleep_kv_cache, make_room, await_servers, wake_trainer_weights, republish, await_engines} +
         copy_weights() + (review == review_gates ? open_gates() : Agenda{});
}

Agenda repair() { return Agenda{await_trainers} + second_round(review_gates) + Agenda{end_repair}; }

std::optional<protocol::Phase> phase_of(Stage stage) {
  using protocol::Phase;
  switch (stage) {
    case train:
      return Phase::train;
    case sleep_engines:
    case sleep_kv_cache:
    case sleep_optimizer:
    case sleep_trainers:
    case make_room:
      return Phase::sleep;
    case wake_trainers:
    case wake_trainer_weights:
    case wake_weights:
    case wake_kv_cache:
      return Phase::wake;
    case pause:
      return Phase::pause;
    case shadow:
    case update:
      return Phase::copy;
    case resume:
      return Phase::continue_generation;
    default:
      return std::nullopt;
  }
}

}  // namespace baton::core

#include "coordinator/core/core.hpp"

// Engines that are serving get the version here. Any other is left to the stages that follow.

namespace baton::core {

using namespace protocol;

void Core::fill_shadows() {
  if (!setup_.job.update.shadow) {
    return;
  }
  for (const int index : engines_.serving()) {
    // An engine that is never paused may never run out of work, which is when this is done otherwise.
    rollouts_->record_rows(index);
    Engine& engine = engines_[index];
    engine.shadow = engine.shadow == Shadow::empty ? Shadow::filling : engine.shadow;
  }
  pass_on_records();
  begin_update([](const Engine& engine) { return engine.shadow == Shadow::filling; });
}

void Core::on_shadow_failed(int engine, const std::string& reason, bool in_copy) {
  Engine& failed = engines_[engine];
  if (!setup_.job.recovery) {
    fail(reason);
  } else if (failed.shadow == Shadow::filling) {
    failed.shadow = Shadow::failed;
    failed.last_failure = reason;
    failed.failed_in_copy = in_copy;
  }
}

void Core::review_shadows() {
  for (const int index : engines_.serving()) {
    if (Engine& engine = engines_[index]; engine.shadow == Shadow::filling) {
      engine.shadow = Shadow::verified;
      for (const int worker : placement().workers_of(index)) {
        itineraries_.on_passed(worker);
      }
    }
  }
  if (std::ranges::any_of(engines_, &Engine::is_suspect)) {
    agenda_.insert(agenda_.begin(), {Stage::roll_call, Stage::judge, Stage::shadow, Stage::review_shadow});
  }
}

void Core::swap_in(int engine) {
  rollouts_->on_swap(engine, installing());
  ask_ranks(engine, ContinueGeneration{installing()}, worker_limit());
}

}  // namespace baton::core

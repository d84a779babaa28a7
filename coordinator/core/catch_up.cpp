#include <fmt/core.h>

#include "coordinator/core/core.hpp"

namespace baton::core {

using namespace protocol;
using Step = CatchUp::Step;

// On a device that it shares, an engine would need the trainer's memory, and has no mirror between them.
void Core::begin_catch_ups() {
  if (!mirrors_hold_served_ || !placement().streams || !placement().is_separate() ||
      !engines_.any({Health::fresh})) {
    return;
  }
  for (int index = 0; index < placement().engines() && stage_ != Stage::halt; ++index) {
    if (Engine& engine = engines_[index]; engine.health() == Health::fresh) {
      engines_.set(engine, Health::catching_up);
      engine.catch_up = {served(), itineraries_.round()};
      take_catch_up_step(index);
    }
  }
}

void Core::take_catch_up_step(int index) {
  const CatchUp& catch_up = *engines_[index].catch_up;
  const auto ask_worker = [&](int device, Message request) {
    call(background_, {PeerRole::worker, device}, std::move(request),
         {fmt::format("while it caught up with version {}", catch_up.version), worker_limit()});
  };
  if (catch_up.step == Step::wake_weights || catch_up.step == Step::wake_kv_cache) {
    const bool weights = catch_up.step == Step::wake_weights;
    wake_engine(index, weights ? Holding::engine_weights : Holding::kv_cache, [&](int device) {
      ask_worker(device, WakeUp{catch_up.version, {weights ? Tag::weights : Tag::kv_cache}});
    });
    return;
  }
  for (const int device : placement().workers_of(index)) {
    if (catch_up.step == Step::pause) {
      ask_worker(device, PauseGeneration{catch_up.version, /*abort=*/false});
    } else if (catch_up.step == Step::update) {
      ask_worker(device, UpdateWeights{catch_up.version, itineraries_.for_newcomer(device)});
    } else {
      ask_worker(device, ContinueGeneration{catch_up.version});
    }
  }
}

void Core::on_catch_up_reply(int device, const Message& reply) {
  const int index = placement().engine_on(device);
  CatchUp& catch_up = *engines_[index].catch_up;
  const auto* updated = std::get_if<Updated>(&reply);
  Complaint complaint;
  if (catch_up.step == Step::update ? updated == nullptr : !std::holds_alternative<Ok>(reply)) {
    complaint = failure_in(reply);
    itineraries_.doubt(device);
  } else if (updated != nullptr) {
    effects_.emplace_back(UpdateRecord{index, device, catch_up.version, *updated});
    if (updated->digest && !is_overtaken(catch_up) && !digests_.is_committed(device, *updated->digest)) {
      complaint =
          fmt::format("the weights that worker {} was sent are not those of the other engines", device);
    }
  }
  if (complaint && (catch_up.step == Step::wake_weights || catch_up.step == Step::wake_kv_cache)) {
    lose({PeerRole::engine, device}, *complaint);
    return;
  }
  catch_up.failure = catch_up.failure ? catch_up.failure : complaint;
  if (!awaits_engine(background_, index)) {
    end_catch_up_step(index);
  }
}

// What it has read since then may be of two versions, whatever its own checks say.
bool Core::is_overtaken(const CatchUp& catch_up) const {
  return !mirrors_hold_served_ || catch_up.round != itineraries_.round();
}

void Core::end_catch_up_step(int index) {
  Engine& engine = engines_[index];
  CatchUp& catch_up = *engine.catch_up;
  if (catch_up.failure || is_overtaken(catch_up)) {
    effects_.emplace_back(CatchUpRecord{
        index, catch_up.version, is_overtaken(catch_up) ? "the next update began first" : catch_up.failure});
    engines_.set(engine, Health::stale);
    // A server that is left within an update takes no other.
    if (placement().servers && catch_up.step == Step::update && catch_up.failure) {
      stop_engine(index, /*with_workers=*/false);
    }
  } else if (catch_up.step == Step::resume) {
    effects_.emplace_back(CatchUpRecord{index, catch_up.version});
    engine.holds = catch_up.version;
    engines_.set(engine, Health::serving);
  } else {
    catch_up.step = static_cast<Step>(static_cast<int>(catch_up.step) + 1);
    take_catch_up_step(index);
  }
}

}  // namespace baton::core

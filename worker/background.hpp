#pragma once

#include <exception>
#include <memory>

#include "process/loop.hpp"
#include "worker/engine.hpp"

namespace baton::worker {

/// Runs work on memory off the loop, so that deadlines and requests are still served meanwhile.
inline void in_background(process::Loop& loop, std::function<void(Outcome&)> work, Engine::OnOutcome done) {
  auto outcome = std::make_shared<Outcome>();
  loop.in_background(
      [outcome, work = std::move(work)] {
        try {
          work(*outcome);
        } catch (const std::exception& error) {
          outcome->failure = error.what();
        }
      },
      [outcome, done = std::move(done)] { done(std::move(*outcome)); });
}

}  // namespace baton::worker

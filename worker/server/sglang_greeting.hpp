#pragma once

#include "worker/server/dialect.hpp"

namespace baton::worker::server::sglang {

/// How a server restores and finalizes weights that come as tensors.
enum class Hooks : std::uint8_t {
  none,
  /// /post_process_weights, which some builds add.
  post_process,
  /// /begin_weight_update and /end_weight_update.
  session,
};

struct Traits {
  Hooks hooks = Hooks::none;
  /// Whether it survives a call to wake what is awake.
  bool may_wake_twice = false;
  bool sleep_discards_weights = false;
};

/// Calls that change nothing. They fill in `traits`, and fail for a server that cannot do the job.
Calls examine(const protocol::Start& settings, Traits& traits);

}  // namespace baton::worker::server::sglang

#pragma once

#include <chrono>

namespace baton::protocol {

/// State machines are told the time with each event. They never read this clock.
using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;

inline double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

inline Duration from_seconds(double seconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

}  // namespace baton::protocol

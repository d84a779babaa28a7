#pragma once

#include <algorithm>
#include <functional>
#include <map>

#include "protocol/time.hpp"

namespace baton::bench {

/// Simulated time. Jobs for one instant keep their order.
class Clock {
 public:
  protocol::Instant now() const { return now_; }
  protocol::Instant next() const { return jobs_.empty() ? protocol::Instant::max() : jobs_.begin()->first; }

  void after(double seconds, std::function<void()> job) {
    jobs_.emplace(now_ + protocol::from_seconds(seconds), std::move(job));
  }
  void move_to(protocol::Instant instant) { now_ = std::max(now_, instant); }
  void run_next() {
    const auto job = jobs_.extract(jobs_.begin());
    now_ = job.key();
    job.mapped()();
  }

 private:
  protocol::Instant now_;
  std::multimap<protocol::Instant, std::function<void()>> jobs_;
};

/// Adds up the time that one device spends on one kind of work.
class Meter {
 public:
  void begin(protocol::Instant now, double seconds) {
    total_ += seconds;
    until_ = now + protocol::from_seconds(seconds);
  }
  double seconds_until(protocol::Instant now) const {
    return total_ - protocol::to_seconds(std::max(until_, now) - now);
  }

 private:
  double total_ = 0;
  protocol::Instant until_;
};

}  // namespace baton::bench

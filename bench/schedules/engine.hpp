#pragma once

#include <vector>

#include "bench/schedules/clock.hpp"
#include "protocol/envelope.hpp"

namespace baton::bench {

/// An engine with its worker. Between two blocks of tokens it admits and retires samples, or pauses.
class Engine {
 public:
  using Reply = std::function<void(protocol::RequestId, protocol::Message)>;

  struct Work {
    Meter busy;
    /// Of that, on tokens that it or another engine has computed before.
    Meter prefilling_again;
    /// The seconds of decoding, and the same with each weighted by its batch.
    double decoding = 0;
    double batch_seconds = 0;
  };

  Engine(Clock& clock, Reply reply) : clock_(clock), reply_(std::move(reply)) {}

  void serve(protocol::RequestId id, protocol::Message request);
  const Work& work() const { return work_; }

 private:
  struct Sequence {
    protocol::RequestId request;
    protocol::Sample sample;
  };

  void begin_block();
  /// Returns the seconds that it takes.
  double admit();
  void end_block();
  void answer(Sequence& sequence, protocol::Finish finish);
  void pause();

  Clock& clock_;
  Reply reply_;
  protocol::Version version_{};
  std::vector<Sequence> waiting_;
  std::vector<Sequence> batch_;
  bool awaits_more_ = false;
  bool is_computing_ = false;
  std::optional<protocol::RequestId> pause_;
  Work work_;
};

}  // namespace baton::bench

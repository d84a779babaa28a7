#pragma once

#include <deque>
#include <map>
#include <memory>

#include "worker/server/dialect.hpp"

namespace baton::worker::server {

/// The samples that a server has yet to finish. They wait here, and not in the server, whenever it is
/// paused, so that each reply's tokens are of one version and nothing runs on weights that are unverified.
class Backlog {
 public:
  using Answer = std::function<void(protocol::Message)>;
  enum class Ticket : std::uint64_t {};

  explicit Backlog(int max_batch) : max_batch_(max_batch) {}

  void add(protocol::Generate request, Answer answer);
  /// Nothing if no sample waits, or the batch is full.
  std::optional<std::pair<Ticket, Ask>> take();
  /// The sample waits again if it is unfinished. Throws for a completion that cannot be the one asked for.
  void accept(Ticket ticket, const Completion& completion, protocol::Version version, bool may_be_aborted);
  /// Answers the sample's request with the error, and drops its other samples.
  void fail(Ticket ticket, protocol::Error error);
  /// Answers every request with what it has. None may be in flight.
  void abort();

  bool is_idle() const { return in_flight_.empty(); }

 private:
  struct Request {
    protocol::Generate work;
    /// Empty once it has been given.
    Answer answer;
    std::size_t unfinished;
  };
  struct Errand {
    std::shared_ptr<Request> request;
    std::size_t index;

    protocol::Sample& sample() const { return request->work.samples[index]; }
  };

  static void settle(const Errand& errand, protocol::Finish finish);

  std::size_t max_batch_;
  std::deque<Errand> waiting_;
  std::map<Ticket, Errand> in_flight_;
  std::uint64_t tickets_ = 0;
};

}  // namespace baton::worker::server

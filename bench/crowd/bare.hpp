#pragma once

#include <optional>
#include <string>
#include <vector>
#include <zmq.hpp>

#include "protocol/keys.hpp"

namespace baton::bench {

/// One request to a worker, and the notices and the reply that it leads to.
struct Wave {
  std::string request;
  std::vector<std::string> answers;
};

/// One ROUTER and many DEALERs on loopback TCP, which never look into a message.
class BareExchange {
 public:
  BareExchange(int workers, const std::optional<protocol::Keys>& keys);

  /// Each wave goes to all workers, and is answered by all before the next begins.
  void run(const std::vector<Wave>& waves);

 private:
  void answer(const std::vector<Wave>& waves);

  // As in a job, each side has its own I/O thread.
  zmq::context_t router_context_;
  zmq::context_t dealers_context_;
  zmq::socket_t router_;
  std::vector<zmq::socket_t> dealers_;
  std::vector<std::string> routes_;
};

}  // namespace baton::bench

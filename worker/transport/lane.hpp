#pragma once

#include <functional>
#include <memory>

#include "process/background.hpp"
#include "worker/transport/transport.hpp"

namespace baton::worker {

/// One end of a transport, on a thread of its own and with a deadline for each call.
class Lane {
 public:
  using Work = std::function<void(Transport&, const Patience&)>;

  Lane(process::Loop& loop, std::unique_ptr<Transport> transport, protocol::Duration timeout);

  /// Work that fails closes the transport.
  void run(Work work, std::function<void(process::Background::Failure)> then);

  /// Cancels all earlier work, and closes the transport before any later work starts.
  void reset();

 private:
  std::unique_ptr<Transport> transport_;
  protocol::Duration timeout_;
  std::stop_source cancel_;
  process::Background thread_;
};

}  // namespace baton::worker

#include "worker/transport/lane.hpp"

namespace baton::worker {

Lane::Lane(process::Loop& loop, std::unique_ptr<Transport> transport, protocol::Duration timeout)
    : transport_(std::move(transport)), timeout_(timeout), thread_(loop) {}

void Lane::run(Work work, std::function<void(process::Background::Failure)> then) {
  thread_.run(
      [this, work = std::move(work),
       patience = Patience{protocol::Clock::now() + timeout_, cancel_.get_token()}] {
        try {
          if (patience.cancelled.stop_requested()) {
            throw std::runtime_error("the transfer was cancelled");
          }
          work(*transport_, patience);
        } catch (const std::exception&) {
          transport_->close();
          throw;
        }
      },
      std::move(then));
}

void Lane::reset() {
  std::exchange(cancel_, {}).request_stop();
  thread_.run([this] { transport_->close(); }, [](const auto&) {});
}

}  // namespace baton::worker

#include "protocol/socket.hpp"

#include <fcntl.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <zmq.hpp>

namespace baton::protocol {
namespace {

namespace asio = boost::asio;

constexpr int kLingerMs = 500;
constexpr int kMessagesPerTurn = 64;

zmq::context_t& context() {
  static zmq::context_t shared;
  return shared;
}

/// Even a call that does not block fails if a signal, such as a child's exit, arrives during it.
template <class Call>
auto despite_signals(const Call& call) {
  while (true) {
    try {
      return call();
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) {
        throw;
      }
    }
  }
}

}  // namespace

class Socket::Pump : public std::enable_shared_from_this<Pump> {
 public:
  Pump(asio::io_context& io, Kind kind, const std::string& endpoint, Receiver receiver)
      : socket_(context(), kind == Kind::listening_router ? ZMQ_ROUTER : ZMQ_DEALER),
        // Asio closes what it holds, and ZeroMQ's own descriptor must stay open.
        edges_(io, ::fcntl(socket_.get(zmq::sockopt::fd), F_DUPFD_CLOEXEC, 0)),
        receiver_(std::move(receiver)) {
    socket_.set(zmq::sockopt::linger, kLingerMs);
    socket_.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(kMaxFrameBytes));
    if (kind == Kind::listening_router) {
      socket_.bind(endpoint);
    } else {
      // A worker only answers and reports on what it was asked, so its peer bounds this queue.
      socket_.set(zmq::sockopt::sndhwm, 0);
      socket_.connect(endpoint);
    }
  }

  void send(const Frames& frames) {
    for (const std::string& frame : frames) {
      const auto more = &frame == &frames.back() ? zmq::send_flags::none : zmq::send_flags::sndmore;
      despite_signals([&] { return socket_.send(zmq::buffer(frame), more | zmq::send_flags::dontwait); });
    }
    // A send can swallow the edge that announced an incoming message.
    schedule_drain();
  }

  void schedule_drain() {
    if (!std::exchange(drain_scheduled_, true)) {
      asio::post(edges_.get_executor(), [weak = weak_from_this()] {
        if (const auto self = weak.lock()) {
          self->drain_scheduled_ = false;
          self->drain();
        }
      });
    }
  }

 private:
  void drain() {
    for (int turn = 0; turn < kMessagesPerTurn; ++turn) {
      // Armed before asking, so that an edge between the two is not lost.
      await_edge();
      if ((despite_signals([&] { return socket_.get(zmq::sockopt::events); }) & ZMQ_POLLIN) == 0) {
        return;
      }
      receiver_(receive());
    }
    schedule_drain();
  }

  Frames receive() {
    Frames frames;
    zmq::message_t frame;
    do {
      static_cast<void>(despite_signals([&] { return socket_.recv(frame, zmq::recv_flags::dontwait); }));
      frames.push_back(frame.to_string());
    } while (frame.more());
    return frames;
  }

  void await_edge() {
    if (!std::exchange(awaiting_edge_, true)) {
      edges_.async_wait(asio::posix::stream_descriptor::wait_read, [weak = weak_from_this()](auto error) {
        if (const auto self = weak.lock(); self && !error) {
          self->awaiting_edge_ = false;
          self->drain();
        }
      });
    }
  }

  zmq::socket_t socket_;
  asio::posix::stream_descriptor edges_;
  Receiver receiver_;
  bool awaiting_edge_ = false;
  bool drain_scheduled_ = false;
};

Socket::Socket(asio::io_context& io, Kind kind, const std::string& endpoint, Receiver receiver)
    : pump_(std::make_shared<Pump>(io, kind, endpoint, std::move(receiver))) {
  pump_->schedule_drain();
}

Socket::~Socket() = default;

void Socket::send(const Frames& frames) { pump_->send(frames); }

}  // namespace baton::protocol

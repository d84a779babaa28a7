#include "protocol/socket.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <map>
#include <mutex>

#include "protocol/context.hpp"

namespace baton::protocol {
namespace {

namespace asio = boost::asio;

constexpr int kKeepAliveSeconds = 30;
constexpr int kLingerMs = 500;
constexpr int kMessagesPerTurn = 64;
/// From one peer. Beyond it ZeroMQ stops reading that connection, and the others go on.
constexpr int kMaxUnreadMessages = 64;
/// All of a job's workers may connect at once.
constexpr int kMaxUnacceptedConnections = 4096;
/// ZeroMQ counts a frame's encryption against its size.
constexpr std::size_t kCurveOverheadBytes = 33;

using Backlogs = std::map<std::string, Backlog>;

/// Guards all backlogs and parcels, which ZeroMQ's thread updates as it writes.
constinit std::mutex accounts;

/// A message whose frames are lent to ZeroMQ. It counts in a backlog until the last one is given back.
struct Parcel {
  Frames frames;
  std::string route;
  std::shared_ptr<Backlogs> backlogs;
  std::size_t frames_left = frames.size();

  std::vector<zmq::message_t> lend() {
    std::vector<zmq::message_t> parts;
    const std::scoped_lock lock(accounts);
    parts.reserve(frames.size());
    for (std::string& frame : frames) {
      parts.emplace_back(frame.data(), frame.size(), &give_back, this);
    }
    Backlog& backlog = (*backlogs)[route];
    backlog = {backlog.messages + 1, backlog.bytes + bytes_in(frames)};
    return parts;
  }

  static void give_back(void* /*frame*/, void* hint) {
    const std::scoped_lock lock(accounts);
    auto* parcel = static_cast<Parcel*>(hint);
    if (--parcel->frames_left == 0) {
      Backlog& backlog = parcel->backlogs->at(parcel->route);
      backlog = {backlog.messages - 1, backlog.bytes - bytes_in(parcel->frames)};
      if (backlog.messages == 0) {
        parcel->backlogs->erase(parcel->route);
      }
      delete parcel;
    }
  }
};

}  // namespace

class Socket::Pump : public std::enable_shared_from_this<Pump> {
 public:
  Pump(asio::io_context& io, Kind kind, const Endpoint& endpoint, Receiver receiver)
      : is_router_(kind == Kind::listening_router),
        socket_(context(), is_router_ ? ZMQ_ROUTER : ZMQ_DEALER),
        // Asio closes what it holds, and ZeroMQ's own descriptor must stay open.
        edges_(io, ::fcntl(socket_.get(zmq::sockopt::fd), F_DUPFD_CLOEXEC, 0)),
        receiver_(std::move(receiver)) {
    socket_.set(zmq::sockopt::linger, kLingerMs);
    socket_.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(kMaxFrameBytes));
    socket_.set(zmq::sockopt::rcvhwm, kMaxUnreadMessages);
    // At a high-water mark a message would be dropped without a word.
    socket_.set(zmq::sockopt::sndhwm, 0);
    if (is_router_) {
      socket_.set(zmq::sockopt::backlog, kMaxUnacceptedConnections);
      listen(endpoint);
    } else {
      guard(endpoint);
      socket_.connect(endpoint.text);
    }
  }

  std::string listen(const Endpoint& endpoint) try {
    if (endpoint.text.starts_with("tcp:") && !endpoint.keys) {
      throw std::invalid_argument("it has no keys");
    }
    guard(endpoint);
    socket_.bind(endpoint.text);
    return socket_.get(zmq::sockopt::last_endpoint);
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("cannot listen on {}: {}", endpoint.text, error.what()));
  }

  void send(const std::string& route, Frames frames) {
    std::vector<zmq::message_t> parts = (new Parcel{std::move(frames), route, backlogs_})->lend();
    if (is_router_) {
      parts.emplace(parts.begin(), route);
    }
    for (zmq::message_t& part : parts) {
      const auto more = &part == &parts.back() ? zmq::send_flags::none : zmq::send_flags::sndmore;
      despite_signals([&] { return socket_.send(part, more | zmq::send_flags::dontwait); });
    }
    // A send can swallow the edge that announced an incoming message.
    schedule_drain();
  }

  Backlog backlog(const std::string& route) const {
    const std::scoped_lock lock(accounts);
    const auto found = backlogs_->find(route);
    return found == backlogs_->end() ? Backlog{} : found->second;
  }

  void defer(std::function<void()> work) {
    asio::post(edges_.get_executor(), [weak = weak_from_this(), work = std::move(work)] {
      if (const auto self = weak.lock()) {
        work();
      }
    });
  }

  void schedule_drain() {
    if (!std::exchange(drain_scheduled_, true)) {
      defer([this] {
        drain_scheduled_ = false;
        drain();
      });
    }
  }

 private:
  void guard(const Endpoint& endpoint) {
    if (endpoint.keys) {
      socket_.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(kMaxFrameBytes + kCurveOverheadBytes));
      (is_router_ ? guard_as_server : guard_as_client)(socket_, *endpoint.keys);
      // A link is silent for all of a long step, and a firewall would forget it.
      socket_.set(zmq::sockopt::tcp_keepalive, 1);
      socket_.set(zmq::sockopt::tcp_keepalive_idle, kKeepAliveSeconds);
    }
  }

  void drain() {
    for (int turn = 0; turn < kMessagesPerTurn; ++turn) {
      // Armed before asking, so that an edge between the two is not lost.
      await_edge();
      if ((despite_signals([&] { return socket_.get(zmq::sockopt::events); }) & ZMQ_POLLIN) == 0) {
        return;
      }
      Frames frames = receive();
      std::string route;
      if (is_router_) {
        route = std::move(frames.front());
        frames.erase(frames.begin());
      }
      receiver_(route, std::move(frames));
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

  bool is_router_;
  std::shared_ptr<Backlogs> backlogs_ = std::make_shared<Backlogs>();
  zmq::socket_t socket_;
  asio::posix::stream_descriptor edges_;
  Receiver receiver_;
  bool awaiting_edge_ = false;
  bool drain_scheduled_ = false;
};

Socket::Socket(asio::io_context& io, Kind kind, const Endpoint& endpoint, Receiver receiver)
    : pump_(std::make_shared<Pump>(io, kind, endpoint, std::move(receiver))) {
  pump_->schedule_drain();
}

Socket::~Socket() = default;

std::string Socket::listen(const Endpoint& endpoint) {
  // As a send can, a bind can swallow an edge.
  pump_->schedule_drain();
  return pump_->listen(endpoint);
}

void Socket::send(const std::string& route, Frames frames) { pump_->send(route, std::move(frames)); }

Backlog Socket::backlog(const std::string& route) const { return pump_->backlog(route); }

void Socket::defer(std::function<void()> work) { pump_->defer(std::move(work)); }

std::size_t bytes_in(const Frames& frames) {
  std::size_t bytes = 0;
  for (const std::string& frame : frames) {
    bytes += frame.size();
  }
  return bytes;
}

}  // namespace baton::protocol

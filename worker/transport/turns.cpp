#include "worker/transport/turns.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <random>
#include <sstream>

namespace baton::worker {
namespace {

using memory::Descriptor;
using memory::throw_errno;

constexpr const char* kLeft = "the other worker has left the transfer";
constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
/// How soon a wait notices that it was cancelled.
constexpr int kPollMilliseconds = 5;
/// How long a caller may take to give the secret.
constexpr std::chrono::seconds kSecretPatience{5};

std::uint64_t random_word() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source);
}

void await(const Descriptor& socket, short event, const Patience& patience) {
  if (!socket) {
    throw std::runtime_error("the link to the other worker is closed");
  }
  for (pollfd watched{.fd = socket.get(), .events = event}; ::poll(&watched, 1, kPollMilliseconds) <= 0;) {
    if (patience.cancelled.stop_requested() || protocol::Clock::now() >= patience.deadline) {
      throw std::runtime_error("the other worker was not ready to transfer when the time was up");
    }
  }
}

/// At most two words are ever unread, so there is always room.
void say(const Descriptor& socket, std::uint64_t word = 0) {
  if (::send(socket.get(), &word, sizeof word, MSG_NOSIGNAL) != sizeof word) {
    throw_errno(kLeft);
  }
}

std::uint64_t hear(const Descriptor& socket, const Patience& patience) {
  std::uint64_t word = 0;
  for (std::size_t heard = 0; heard < sizeof word;) {
    await(socket, POLLIN, patience);
    const ssize_t count = ::read(socket.get(), reinterpret_cast<char*>(&word) + heard, sizeof word - heard);
    if (count <= 0) {
      throw std::runtime_error(kLeft);
    }
    heard += count;
  }
  return word;
}

sockaddr_in address_at(const std::string& ip, std::uint16_t port) {
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  if (::inet_pton(AF_INET, ip.c_str(), &address.sin_addr) != 1) {
    throw std::runtime_error(fmt::format("'{}' is not an IPv4 address", ip));
  }
  return address;
}

bool gives(const Descriptor& socket, std::uint64_t secret, Patience patience) try {
  patience.deadline = std::min(patience.deadline, protocol::Clock::now() + kSecretPatience);
  return hear(socket, patience) == secret;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace

Turns::Turns() : precedence_(random_word()) {}

Turns::Turn Turns::take(const Patience& patience) {
  std::unique_lock lock(mutex_);
  if (!given_back_.wait_until(lock, patience.cancelled, patience.deadline, [this] { return !taken_; })) {
    throw std::runtime_error("another transfer still had the GPU when the time was up");
  }
  taken_ = true;
  return Turn(this);
}

void Turns::GiveBack::operator()(Turns* turns) const {
  const std::scoped_lock lock(turns->mutex_);
  turns->taken_ = false;
  turns->given_back_.notify_all();
}

std::string TurnLink::listen(const std::string& ip) {
  sockaddr_in address = address_at(ip, 0);
  socklen_t size = sizeof address;
  listener_ = Descriptor(::socket(AF_INET, SOCK_STREAM | kSocketFlags, 0));
  if (::bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      ::listen(listener_.get(), SOMAXCONN) != 0 ||
      ::getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    throw_errno(fmt::format("cannot listen on {}", ip));
  }
  secret_ = random_word();
  return fmt::format("{}:{}:{}", ip, ntohs(address.sin_port), secret_);
}

void TurnLink::accept(const Patience& patience) {
  do {
    socket_ = {};
    await(listener_, POLLIN, patience);
    socket_ = Descriptor(::accept4(listener_.get(), nullptr, nullptr, kSocketFlags));
    if (!socket_) {
      throw_errno("cannot accept the other worker");
    }
  } while (!gives(socket_, secret_, patience));
  listener_ = {};
  compare_precedence(patience);
}

void TurnLink::connect(const std::string& ticket, const Patience& patience) {
  std::istringstream fields(ticket);
  std::string ip;
  std::uint16_t port = 0;
  char colon = 0;
  if (!(std::getline(fields, ip, ':') >> port >> colon >> secret_)) {
    throw std::runtime_error("the other worker's ticket is malformed");
  }
  const sockaddr_in address = address_at(ip, port);
  socket_ = Descriptor(::socket(AF_INET, SOCK_STREAM | kSocketFlags, 0));
  int error =
      ::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ? 0 : errno;
  if (error == EINPROGRESS) {
    await(socket_, POLLOUT, patience);
    socklen_t size = sizeof error;
    ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  }
  if (error != 0) {
    throw std::system_error(error, std::generic_category(), fmt::format("cannot connect to {}:{}", ip, port));
  }
  say(socket_, secret_);
  compare_precedence(patience);
}

void TurnLink::compare_precedence(const Patience& patience) {
  const int on = 1;
  ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  say(socket_, turns_.precedence());
  goes_first_ = turns_.precedence() < hear(socket_, patience);
}

Turns::Turn TurnLink::take(const Patience& patience) {
  if (!goes_first_) {
    hear(socket_, patience);
    say(socket_);
    hear(socket_, patience);
    Turns::Turn turn = turns_.take(patience);
    say(socket_);
    return turn;
  }
  // An answer shows that the other end is there now. Its mere arrival would not, as it may have frozen since.
  say(socket_);
  hear(socket_, patience);
  Turns::Turn turn = turns_.take(patience);
  say(socket_);
  hear(socket_, patience);
  return turn;
}

void TurnLink::require_other_end() const {
  if (pollfd watched{.fd = socket_.get(), .events = POLLRDHUP}; ::poll(&watched, 1, 0) > 0) {
    throw std::runtime_error(kLeft);
  }
}

void TurnLink::close() {
  listener_ = {};
  socket_ = {};
}

}  // namespace baton::worker

#include "protocol/network.hpp"

#include <fmt/core.h>
#include <ifaddrs.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/host_name.hpp>
#include <boost/asio/ip/udp.hpp>
#include <zmq_addon.hpp>

#include "protocol/context.hpp"
#include "protocol/link.hpp"

namespace baton::protocol {
namespace {

namespace ip = boost::asio::ip;

ip::udp::endpoint resolve(boost::asio::io_context& io, const std::string& host) {
  boost::system::error_code error;
  const auto found =
      ip::udp::resolver(io).resolve(ip::udp::v4(), host, "1", ip::udp::resolver::numeric_service, error);
  if (error) {
    throw std::runtime_error(fmt::format("cannot find an IPv4 address of {}: {}", host, error.message()));
  }
  return *found.begin();
}

Answer answer_for(std::uint16_t event) {
  switch (event) {
    case ZMQ_EVENT_HANDSHAKE_SUCCEEDED:
      return Answer::admitted;
    case ZMQ_EVENT_CONNECT_RETRIED:
      return Answer::nobody_listens;
    case ZMQ_EVENT_HANDSHAKE_FAILED_AUTH:
      return Answer::unlisted_key;
    default:
      // A server that cannot decrypt the greeting hangs up without a reason.
      return Answer::wrong_server_key;
  }
}

}  // namespace

std::string this_host() { return ip::host_name(); }

std::string local_endpoint(const std::filesystem::path& folder, int worker) {
  return "ipc://" + (folder / fmt::format("worker-{}", worker)).string();
}

std::string address_of(const std::string& host) {
  boost::asio::io_context io;
  return resolve(io, host).address().to_string();
}

std::string own_address_toward(const std::string& host) {
  boost::asio::io_context io;
  ip::udp::socket socket(io);
  if (boost::system::error_code error; socket.connect(resolve(io, host), error)) {
    throw std::runtime_error(fmt::format("{} has no way to {}: {}", this_host(), host, error.message()));
  }
  return socket.local_endpoint().address().to_string();
}

std::optional<std::string> interface_with(const std::string& address) {
  ifaddrs* first = nullptr;
  ::getifaddrs(&first);
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> list(first, ::freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (const auto* own = reinterpret_cast<const sockaddr_in*>(each->ifa_addr);
        own != nullptr && own->sin_family == AF_INET &&
        own->sin_addr.s_addr == ::inet_addr(address.c_str())) {
      return each->ifa_name;
    }
  }
  return std::nullopt;
}

Answer knock(const Endpoint& endpoint, std::chrono::milliseconds patience) {
  const std::string channel = "inproc://knock-" + new_incarnation();
  zmq::socket_t events(context(), ZMQ_PAIR);
  zmq::socket_t socket(context(), ZMQ_DEALER);
  socket.set(zmq::sockopt::linger, 0);
  ::zmq_socket_monitor(socket.handle(), channel.c_str(),
                       ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_CONNECT_RETRIED |
                           ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                           ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL);
  events.set(zmq::sockopt::rcvtimeo, static_cast<int>(patience.count()));
  events.connect(channel);
  if (endpoint.keys) {
    guard_as_client(socket, *endpoint.keys);
  }
  socket.connect(endpoint.text);
  zmq::message_t event;
  const bool heard = despite_signals([&] { return events.recv(event); }).has_value();
  // ZeroMQ's one thread would block for good on an event that nobody is left to read.
  ::zmq_socket_monitor(socket.handle(), nullptr, 0);
  return heard ? answer_for(*event.data<std::uint16_t>()) : Answer::silence;
}

}  // namespace baton::protocol

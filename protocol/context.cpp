#include "protocol/context.hpp"

#include <array>
#include <mutex>
#include <thread>
#include <zmq_addon.hpp>

namespace baton::protocol {
namespace {

constexpr std::size_t kKeyBytes = 32;
using KeyText = std::array<char, kKeyBytes * 5 / 4 + 1>;

/// The frames of a request in ZeroMQ's authentication protocol, ZAP.
enum ZapFrame : std::uint8_t { kVersion, kRequestId, kDomain, kAddress, kIdentity, kMechanism, kClientKey };

/// A listener's domain is the one key that it admits, so that the handler needs no state.
bool is_listed(const zmq::multipart_t& request) {
  if (request.size() <= kClientKey || request[kMechanism].to_string_view() != "CURVE" ||
      request[kClientKey].size() != kKeyBytes) {
    return false;
  }
  KeyText key{};
  ::zmq_z85_encode(key.data(), request[kClientKey].data<std::uint8_t>(), kKeyBytes);
  return request[kDomain].to_string_view() == key.data();
}

void judge_clients(zmq::socket_t handler) try {
  while (true) {
    const auto request = despite_signals([&] { return zmq::multipart_t(handler); });
    const bool listed = is_listed(request);
    const std::array reply{zmq::buffer(std::string_view("1.0")),
                           zmq::buffer(request[kRequestId].to_string_view()),
                           zmq::buffer(std::string_view(listed ? "200" : "400")),
                           zmq::const_buffer(),
                           zmq::const_buffer(),
                           zmq::const_buffer()};
    despite_signals([&] { return zmq::send_multipart(handler, reply); });
  }
} catch (const zmq::error_t& error) {
  // Without a handler every client would be admitted, so only the end of the process may end it.
  if (error.num() != ETERM) {
    std::terminate();
  }
}

/// CURVE alone admits anyone who has the server's public key.
void start_judging_clients() {
  zmq::socket_t handler(context(), ZMQ_REP);
  handler.set(zmq::sockopt::linger, 0);
  handler.bind("inproc://zeromq.zap.01");
  std::thread(judge_clients, std::move(handler)).detach();
}

std::pair<std::string, std::string> make_key_pair() {
  KeyText open{};
  KeyText secret{};
  if (::zmq_curve_keypair(open.data(), secret.data()) != 0) {
    throw std::runtime_error("a job across hosts needs a ZeroMQ that was built with CURVE");
  }
  return {open.data(), secret.data()};
}

}  // namespace

zmq::context_t& context() {
  // A worker may connect to every other.
  constexpr int kMaxSockets = 8192;
  static zmq::context_t shared(/*io_threads=*/1, kMaxSockets);
  return shared;
}

void guard_as_server(zmq::socket_t& socket, const Keys& keys) {
  static std::once_flag judging;
  std::call_once(judging, start_judging_clients);
  socket.set(zmq::sockopt::curve_server, true);
  socket.set(zmq::sockopt::curve_secretkey, keys.server_secret);
  socket.set(zmq::sockopt::zap_domain, keys.client_public);
}

void guard_as_client(zmq::socket_t& socket, const Keys& keys) {
  socket.set(zmq::sockopt::curve_serverkey, keys.server_public);
  socket.set(zmq::sockopt::curve_publickey, keys.client_public);
  socket.set(zmq::sockopt::curve_secretkey, keys.client_secret);
}

Keys make_keys() {
  auto [server_public, server_secret] = make_key_pair();
  auto [client_public, client_secret] = make_key_pair();
  return {std::move(server_public), std::move(server_secret), std::move(client_public),
          std::move(client_secret)};
}

}  // namespace baton::protocol

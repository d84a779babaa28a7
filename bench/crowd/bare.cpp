#include "bench/crowd/bare.hpp"

#include <thread>

namespace baton::bench {
namespace {

zmq::message_t receive(zmq::socket_t& socket) {
  zmq::message_t message;
  static_cast<void>(socket.recv(message));
  return message;
}

}  // namespace

BareExchange::BareExchange(int workers, const std::optional<protocol::Keys>& keys)
    : dealers_context_(/*io_threads=*/1, workers), router_(router_context_, ZMQ_ROUTER) {
  if (keys) {
    router_.set(zmq::sockopt::curve_server, true);
    router_.set(zmq::sockopt::curve_secretkey, keys->server_secret);
  }
  router_.bind("tcp://127.0.0.1:*");
  for (int worker = 0; worker < workers; ++worker) {
    zmq::socket_t& dealer = dealers_.emplace_back(dealers_context_, ZMQ_DEALER);
    if (keys) {
      dealer.set(zmq::sockopt::curve_serverkey, keys->server_public);
      dealer.set(zmq::sockopt::curve_publickey, keys->client_public);
      dealer.set(zmq::sockopt::curve_secretkey, keys->client_secret);
    }
    dealer.connect(router_.get(zmq::sockopt::last_endpoint));
    dealer.send(zmq::const_buffer());
    routes_.push_back(receive(router_).to_string());
    receive(router_);
  }
}

void BareExchange::run(const std::vector<Wave>& waves) {
  const std::jthread workers([&] { answer(waves); });
  for (const Wave& wave : waves) {
    for (const std::string& route : routes_) {
      router_.send(zmq::buffer(route), zmq::send_flags::sndmore);
      router_.send(zmq::buffer(wave.request));
    }
    for (std::size_t answer = 0; answer < routes_.size() * wave.answers.size(); ++answer) {
      receive(router_);
      receive(router_);
    }
  }
}

// In the order in which they are asked, which spares them all polling.
void BareExchange::answer(const std::vector<Wave>& waves) {
  for (const Wave& wave : waves) {
    for (zmq::socket_t& dealer : dealers_) {
      receive(dealer);
      for (const std::string& answer : wave.answers) {
        dealer.send(zmq::buffer(answer));
      }
    }
  }
}

}  // namespace baton::bench

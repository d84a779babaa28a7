#pragma once

// A client's end of the wire that docs/protocol.md describes. Bodies are plain JSON, so a program that is
// built against this header goes on working as messages gain fields.

#include <unistd.h>

#include <algorithm>
#include <boost/json.hpp>
#include <chrono>
#include <cstdint>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>
#include <zmq_addon.hpp>

namespace baton::client {

/// A header, and the frames that its arrays refer to.
struct Message {
  /// Returns what stands for the array in a body.
  template <class T>
  boost::json::object attach(const std::vector<T>& values, const char* dtype) {
    frames.emplace_back(values.data(), values.size() * sizeof(T));
    return {{"frame", frames.size() - 1}, {"dtype", dtype}};
  }

  template <class T>
  std::vector<T> array(const boost::json::value& reference) const {
    const zmq::message_t& frame = frames.at(reference.at("frame").to_number<std::size_t>());
    std::vector<T> values(frame.size() / sizeof(T));
    std::copy_n(frame.data<char>(), values.size() * sizeof(T), reinterpret_cast<char*>(values.data()));
    return values;
  }

  const boost::json::value& body() const { return header.at("body"); }

  boost::json::object header;
  /// The first is the header's.
  std::vector<zmq::message_t> frames = std::vector<zmq::message_t>(1);
};

/// To the coordinator or to a worker. Use it from one thread.
class Connection {
 public:
  using Server = std::function<void(const Message& request)>;

  /// A call fails once nothing at all has come for as long as `patience`.
  Connection(zmq::context_t& context, const std::string& endpoint,
             std::chrono::milliseconds patience = std::chrono::minutes(10))
      : socket_(context, zmq::socket_type::dealer), patience_(patience) {
    socket_.set(zmq::sockopt::linger, 0);
    socket_.connect(endpoint);
  }

  /// Returns the reply, and throws std::runtime_error for an error or for none. `arrays` has what the body
  /// refers to. Meanwhile, `serve` is called for each request that arrives at `other`.
  Message call(const char* type, boost::json::value body, Message arrays = {}, Connection* other = nullptr,
               const Server& serve = {}) {
    const boost::json::value id = ++last_id_;
    arrays.header["id"] = id;
    send(type, std::move(body), std::move(arrays));
    std::vector<zmq::pollitem_t> items{{socket_.handle(), 0, ZMQ_POLLIN, 0}};
    if (other != nullptr) {
      items.push_back({other->socket_.handle(), 0, ZMQ_POLLIN, 0});
    }
    while (zmq::poll(items, patience_) > 0) {
      if (other != nullptr && items[0].revents == 0) {
        serve(other->receive());
        continue;
      }
      Message reply = receive();
      if (!reply.header["reply_to"].is_null() && reply.header["reply_to"] != id) {
        continue;
      }
      if (reply.header.at("type") == "error") {
        throw std::runtime_error(type + (": " + boost::json::serialize(reply.body())));
      }
      return reply;
    }
    throw std::runtime_error(type + std::string(": no reply came"));
  }

  void reply(const Message& request, const char* type, boost::json::value body, Message arrays = {}) {
    arrays.header["reply_to"] = request.header.at("id");
    send(type, std::move(body), std::move(arrays));
  }

 private:
  void send(const char* type, boost::json::value body, Message message) {
    message.header.insert({{"protocol", 1}, {"incarnation", incarnation_}, {"type", type}});
    message.header["body"] = std::move(body);
    message.frames[0] = zmq::message_t(boost::json::serialize(message.header));
    zmq::send_multipart(socket_, message.frames);
  }

  Message receive() {
    Message message{{}, {}};
    if (!zmq::recv_multipart(socket_, std::back_inserter(message.frames))) {
      throw std::runtime_error("nothing came");
    }
    message.header = boost::json::parse(message.frames[0].to_string_view()).as_object();
    return message;
  }

  zmq::socket_t socket_;
  std::chrono::milliseconds patience_;
  std::string incarnation_ = std::to_string(::getpid()) + "-" + std::to_string(std::random_device()());
  std::int64_t last_id_ = 0;
};

}  // namespace baton::client

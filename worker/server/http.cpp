#include "worker/server/http.hpp"

#include <fmt/core.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <set>
#include <tuple>

#include "protocol/network.hpp"

namespace baton::worker::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

/// An answer of a million tokens, with their log-probabilities, is about half of this.
constexpr std::uint64_t kMaxReplyBytes = std::uint64_t{256} << 20U;
constexpr unsigned kHttp11 = 11;

}  // namespace

struct Http::State {
  asio::io_context& io;
  Tcp::endpoint server;
  std::set<std::shared_ptr<Exchange>> exchanges;
};

struct Http::Exchange : std::enable_shared_from_this<Exchange> {
  Exchange(const std::shared_ptr<State>& state, OnReply on_reply, OnSilence on_silence)
      : owner(state), socket(state->io), on_reply(std::move(on_reply)), on_silence(std::move(on_silence)) {
    parser.body_limit(kMaxReplyBytes);
  }

  /// A completion handler that goes on to `next`, unless the step failed or the owner has gone.
  auto leading_to(void (Exchange::*next)()) {
    return [self = shared_from_this(), next](const ErrorCode& error, auto... /*bytes*/) {
      if (!self->owner.expired()) {
        error ? self->give_up(error) : (*self.*next)();
      }
    };
  }

  void write() {
    connected = true;
    http::async_write(socket, request, leading_to(&Exchange::read));
  }

  void read() { http::async_read(socket, buffer, parser, leading_to(&Exchange::finish)); }

  void finish() {
    close();
    on_reply({parser.get().result_int(), std::move(parser.get().body())});
  }

  void give_up(const ErrorCode& error) {
    close();
    std::string reason = error.message();
    if (error == http::error::partial_message) {
      reason = "its reply was cut short";
    } else if (error == http::error::end_of_stream) {
      reason = "it closed the connection without a reply";
    } else if (error == http::error::body_limit) {
      reason = fmt::format("its reply is over the limit of {} MiB", kMaxReplyBytes >> 20U);
    }
    on_silence({std::move(reason), connected});
  }

  void close() {
    ErrorCode ignored;
    std::ignore = socket.close(ignored);
    if (const auto state = owner.lock()) {
      state->exchanges.erase(weak_from_this().lock());
    }
  }

  std::weak_ptr<State> owner;
  Tcp::socket socket;
  OnReply on_reply;
  OnSilence on_silence;
  bool connected = false;
  http::request<http::string_body> request;
  boost::beast::flat_buffer buffer;
  http::response_parser<http::string_body> parser;
};

Http::Http(process::Loop& loop, const protocol::ServerAddress& address, std::string key)
    : state_(std::make_shared<State>(State{loop.io(), {asio::ip::make_address(address.host), address.port}})),
      key_(std::move(key)) {}

Http::~Http() {
  const auto exchanges = std::move(state_->exchanges);
  state_.reset();
  for (const auto& exchange : exchanges) {
    exchange->close();
  }
}

void Http::send(const std::string& route, std::string body, OnReply on_reply, OnSilence on_silence) {
  const auto exchange = std::make_shared<Exchange>(state_, std::move(on_reply), std::move(on_silence));
  const std::size_t space = route.find(' ');
  auto& request = exchange->request;
  request = {http::string_to_verb(route.substr(0, space)), route.substr(space + 1), kHttp11, std::move(body)};
  request.set(http::field::host, fmt::format("localhost:{}", state_->server.port()));
  request.set(http::field::content_type, "application/json");
  if (!key_.empty()) {
    request.set(http::field::authorization, "Bearer " + key_);
  }
  request.keep_alive(false);
  request.prepare_payload();
  state_->exchanges.insert(exchange);
  exchange->socket.async_connect(state_->server, exchange->leading_to(&Exchange::write));
}

void Http::after(std::chrono::milliseconds pause, std::function<void()> then) {
  const auto timer = std::make_shared<asio::steady_timer>(state_->io, pause);
  timer->async_wait([timer, owner = std::weak_ptr(state_), then = std::move(then)](const ErrorCode&) {
    if (!owner.expired()) {
      then();
    }
  });
}

struct ReservedPort::State {
  Tcp::socket socket;
};

// Sockets that allow reuse may share a port as long as only one of them listens.
ReservedPort::ReservedPort(process::Loop& loop)
    : state_(std::make_unique<State>(State{Tcp::socket(loop.io(), Tcp::v4())})) {
  state_->socket.set_option(Tcp::socket::reuse_address(true));
  state_->socket.bind({asio::ip::address_v4::loopback(), 0});
}

ReservedPort::~ReservedPort() = default;

protocol::ServerAddress ReservedPort::address() const {
  return {"127.0.0.1", state_->socket.local_endpoint().port()};
}

}  // namespace baton::worker::server

#include "worker/memory_server.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/read_until.hpp>
#include <cstring>
#include <map>

namespace baton::worker {
namespace {

namespace asio = boost::asio;
using Local = asio::local::stream_protocol;

constexpr std::size_t kLongestName = 64;

/// A failure here reaches the client as a closed connection, which it reports.
void send_descriptor(int socket, int descriptor, std::uint64_t size) {
  iovec payload{&size, sizeof size};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof descriptor)> control{};
  msghdr message{
      .msg_iov = &payload, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  cmsghdr* rights = CMSG_FIRSTHDR(&message);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof descriptor);
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  ::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace

struct MemoryServer::State {
  struct Client {
    Local::socket socket;
    std::string line;
  };
  struct Offer {
    memory::Descriptor shared;
    std::uint64_t size;
  };

  void accept() {
    acceptor.async_accept([this](auto error, Local::socket socket) {
      if (!error) {
        serve(std::make_shared<Client>(Client{std::move(socket)}));
        accept();
      }
    });
  }

  void serve(const std::shared_ptr<Client>& client) {
    asio::async_read_until(
        client->socket, asio::dynamic_buffer(client->line, kLongestName), '\n',
        [this, client](auto error, std::size_t length) {
          const auto found = error ? offers.end() : offers.find(client->line.substr(0, length - 1));
          if (found != offers.end()) {
            send_descriptor(client->socket.native_handle(), found->second.shared.get(), found->second.size);
          }
        });
  }

  Local::acceptor acceptor;
  std::map<std::string, Offer> offers;
};

MemoryServer::MemoryServer(process::Loop& loop, std::string path)
    : path_(std::move(path)),
      state_(std::make_unique<State>(State{Local::acceptor(loop.io(), Local::endpoint(path_))})) {
  state_->accept();
}

MemoryServer::~MemoryServer() = default;

void MemoryServer::offer(const std::string& name, memory::Descriptor shared, std::uint64_t size) {
  state_->offers.insert_or_assign(name, State::Offer{std::move(shared), size});
}

void MemoryServer::withdraw(const std::string& name) { state_->offers.erase(name); }

}  // namespace baton::worker

#include "worker/memory_server.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/read_until.hpp>
#include <filesystem>
#include <map>

namespace baton::worker {
namespace {

namespace asio = boost::asio;
using Local = asio::local::stream_protocol;

constexpr std::size_t kLongestName = 64;

}  // namespace

struct MemoryServer::State {
  struct Client {
    Local::socket socket;
    std::string line;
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
    asio::async_read_until(client->socket, asio::dynamic_buffer(client->line, kLongestName), '\n',
                           [this, client](auto error, std::size_t length) {
                             const auto found =
                                 error ? offers.end() : offers.find(client->line.substr(0, length - 1));
                             if (found != offers.end()) {
                               memory::hand_over(client->socket.native_handle(), found->second);
                             }
                           });
  }

  Local::acceptor acceptor;
  std::map<std::string, memory::SharedMemory> offers;
};

MemoryServer::MemoryServer(process::Loop& loop, std::string path) : path_(std::move(path)) {
  std::filesystem::remove(path_);
  state_ = std::make_unique<State>(State{Local::acceptor(loop.io(), Local::endpoint(path_))});
  state_->accept();
}

MemoryServer::~MemoryServer() = default;

void MemoryServer::offer(const std::string& name, memory::SharedMemory memory) {
  state_->offers.insert_or_assign(name, std::move(memory));
}

bool MemoryServer::offers(const std::string& name) const { return state_->offers.contains(name); }

void MemoryServer::withdraw(const std::string& name) { state_->offers.erase(name); }

}  // namespace baton::worker

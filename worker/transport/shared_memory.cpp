#include "memory/handover.hpp"
#include "worker/transport/backends.hpp"

namespace baton::worker {
namespace {

/// The sender maps the receiver's staging buffer once, and writes to it. The receiver has nothing to do.
class SharedMemoryTransport final : public Transport {
 public:
  explicit SharedMemoryTransport(std::string memory_socket) : memory_socket_(std::move(memory_socket)) {}

  std::string make_ticket() override { return memory_socket_; }

  void open_as_sender(const std::string& ticket, const Patience& /*patience*/) override {
    const memory::SharedMemory shared = memory::request_memory(ticket, "staging");
    theirs_ = memory::reserve_region("cpu", shared.size);
    theirs_->import_from(shared.descriptor);
  }

  void open_as_receiver(const std::string& /*ticket*/, const Patience& /*patience*/) override {}

  void send(const std::byte* from, std::uint64_t to, std::uint64_t bytes,
            const Patience& /*patience*/) override {
    if (!theirs_ || to + bytes > theirs_->size()) {
      throw std::runtime_error("the receiver's staging buffer is not mapped, or is too small");
    }
    theirs_->write(to, {from, bytes});
  }

  void receive(std::uint64_t /*to*/, std::uint64_t /*bytes*/, const Patience& /*patience*/) override {}

  void close() override { theirs_.reset(); }

 private:
  std::string memory_socket_;
  std::unique_ptr<memory::Region> theirs_;
};

}  // namespace

std::unique_ptr<Transport> make_shared_memory_transport(const std::string& memory_socket) {
  return std::make_unique<SharedMemoryTransport>(memory_socket);
}

}  // namespace baton::worker

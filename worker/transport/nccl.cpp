#include <dlfcn.h>
#include <nccl.h>

#include <boost/algorithm/hex.hpp>
#include <thread>

#include "memory/cuda_error.hpp"
#include "worker/transport/backends.hpp"
#include "worker/transport/turns.hpp"

namespace baton::worker {
namespace {

using memory::check;

constexpr int kSender = 0;
constexpr int kReceiver = 1;
constexpr std::chrono::microseconds kPollInterval{20};

/// Loaded at first use, so that a job which moves nothing between GPUs runs without the library.
template <class Function>
Function* nccl_function(const char* name) {
  static void* const library = ::dlopen("libnccl.so.2", RTLD_NOW);
  void* address = library == nullptr ? nullptr : ::dlsym(library, name);
  if (address == nullptr) {
    throw std::runtime_error(
        fmt::format("cannot load {} from libnccl.so.2. Put it on LD_LIBRARY_PATH", name));
  }
  return reinterpret_cast<Function*>(address);
}

#define BATON_NCCL(name) nccl_function<decltype(name)>(#name)

/// A worker has one GPU.
Turns& turns_of_this_worker() {
  static Turns turns;
  return turns;
}

/// A communicator of two. It never blocks, as only such a one can be aborted safely, by the thread that owns
/// it.
class NcclTransport final : public Transport {
 public:
  NcclTransport(int ordinal, memory::Region& staging, std::string ip)
      : ordinal_(ordinal), staging_(staging), ip_(std::move(ip)), link_(turns_of_this_worker()) {
    // NCCL's status service would listen on a fixed port.
    ::setenv("NCCL_RAS_ENABLE", "0", 0);
    ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  }

  std::string make_ticket() override {
    select();
    ncclUniqueId id;
    require(BATON_NCCL(ncclGetUniqueId)(&id), "making an id");
    return boost::algorithm::hex(std::string(id.internal, sizeof id.internal)) + ' ' + link_.listen(ip_);
  }

  void open_as_sender(const std::string& ticket, const Patience& patience) override {
    link_.connect(ticket.substr(ticket.find(' ') + 1), patience);
    open(ticket, kSender, patience);
    // NCCL connects in earnest at the first transfer, for which a bucket's shorter deadline has no room.
    send(spare_, 0, 1, patience);
  }

  void open_as_receiver(const std::string& ticket, const Patience& patience) override {
    link_.accept(patience);
    open(ticket, kReceiver, patience);
    receive_at(spare_, 1, patience);
  }

  void send(const std::byte* from, std::uint64_t /*to*/, std::uint64_t bytes,
            const Patience& patience) override {
    const Turns::Turn turn = link_.take(patience);
    complete(BATON_NCCL(ncclSend)(from, bytes, ncclUint8, kReceiver, communicator(), stream_), "sending",
             patience);
  }

  void receive(std::uint64_t to, std::uint64_t bytes, const Patience& patience) override {
    receive_at(staging_.data() + to, bytes, patience);
  }

  void close() override {
    link_.close();
    if (communicator_ != nullptr) {
      // Abort, unlike destroy, does not wait for a peer that may be gone.
      BATON_NCCL(ncclCommAbort)(std::exchange(communicator_, nullptr));
    }
  }

 private:
  void select() const { check(cudaSetDevice(ordinal_), fmt::format("cannot use cuda:{}", ordinal_)); }

  ncclComm_t communicator() const {
    if (communicator_ == nullptr) {
      throw std::runtime_error("the NCCL communicator is closed");
    }
    return communicator_;
  }

  void receive_at(std::byte* to, std::uint64_t bytes, const Patience& patience) {
    const Turns::Turn turn = link_.take(patience);
    complete(BATON_NCCL(ncclRecv)(to, bytes, ncclUint8, kSender, communicator(), stream_), "receiving",
             patience);
  }

  void open(const std::string& ticket, int rank, const Patience& patience) {
    select();
    if (stream_ == nullptr) {
      check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cannot create a stream");
    }
    if (spare_ == nullptr) {
      check(cudaMalloc(&spare_, 1), "cannot allocate GPU memory");
    }
    ncclUniqueId id{};
    boost::algorithm::unhex(ticket.substr(0, ticket.find(' '))).copy(id.internal, sizeof id.internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    complete(BATON_NCCL(ncclCommInitRankConfig)(&communicator_, 2, id, rank, &config), "connecting",
             patience);
  }

  /// A failed operation may never finish, so the stream and the communicator's error are polled together.
  void complete(ncclResult_t started, std::string_view doing, const Patience& patience) {
    require(started, doing);
    auto* const read_state = BATON_NCCL(ncclCommGetAsyncError);
    while (true) {
      ncclResult_t state = ncclSuccess;
      require(read_state(communicator_, &state), doing);
      require(state, doing);
      // Success means only that the operation is on the stream.
      if (const cudaError_t status = state == ncclSuccess ? cudaStreamQuery(stream_) : cudaErrorNotReady;
          status != cudaErrorNotReady) {
        check(status, fmt::format("the GPU failed while NCCL was {}", doing));
        return;
      }
      if (patience.cancelled.stop_requested() || protocol::Clock::now() >= patience.deadline) {
        throw std::runtime_error(fmt::format("NCCL was still {} when its time was up", doing));
      }
      // Between GPUs of one host, NCCL itself would never notice.
      link_.require_other_end();
      std::this_thread::sleep_for(kPollInterval);
    }
  }

  void require(ncclResult_t result, std::string_view doing) const {
    if (result != ncclSuccess && result != ncclInProgress) {
      throw std::runtime_error(fmt::format("NCCL failed while {}: {}. {}", doing,
                                           BATON_NCCL(ncclGetErrorString)(result),
                                           BATON_NCCL(ncclGetLastError)(communicator_)));
    }
  }

  int ordinal_;
  memory::Region& staging_;
  std::string ip_;
  TurnLink link_;
  cudaStream_t stream_ = nullptr;
  std::byte* spare_ = nullptr;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(int ordinal, memory::Region& staging, const std::string& ip) {
  return std::make_unique<NcclTransport>(ordinal, staging, ip);
}

}  // namespace baton::worker

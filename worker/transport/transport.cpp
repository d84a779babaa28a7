#include "worker/transport/backends.hpp"

namespace baton::worker {

std::unique_ptr<Transport> make_transport(const std::string& device, [[maybe_unused]] memory::Region& staging,
                                          const std::string& memory_socket,
                                          [[maybe_unused]] const std::string& ip) {
  const auto ordinal = memory::cuda_ordinal(device);
  if (!ordinal) {
    return make_shared_memory_transport(memory_socket);
  }
#ifdef BATON_HAS_NCCL
  return make_nccl_transport(*ordinal, staging, ip);
#else
  throw std::runtime_error("moving weights between GPUs needs a Baton that was built with NCCL's header");
#endif
}

}  // namespace baton::worker

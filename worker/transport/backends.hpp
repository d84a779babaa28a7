#pragma once

#include "worker/transport/transport.hpp"

namespace baton::worker {

std::unique_ptr<Transport> make_shared_memory_transport(const std::string& memory_socket);
std::unique_ptr<Transport> make_nccl_transport(int ordinal, memory::Region& staging, const std::string& ip);

}  // namespace baton::worker

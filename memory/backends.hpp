#pragma once

#include "memory/region.hpp"

namespace baton::memory {

std::unique_ptr<Region> reserve_host_region(std::size_t size);
std::unique_ptr<Region> reserve_cuda_region(int ordinal, std::size_t size);

}  // namespace baton::memory

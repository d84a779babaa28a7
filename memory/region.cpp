#include "memory/region.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include "memory/backends.hpp"
#include "memory/legacy_ipc.hpp"

namespace baton::memory {

bool built_with_cuda() {
#ifdef BATON_HAS_CUDA
  return true;
#else
  return false;
#endif
}

std::optional<int> cuda_ordinal(std::string_view device) {
  if (device == "cpu") {
    return std::nullopt;
  }
  constexpr std::string_view prefix = "cuda:";
  if (device.starts_with(prefix)) {
    std::uint16_t ordinal = 0;
    const auto [end, error] = std::from_chars(device.begin() + prefix.size(), device.end(), ordinal);
    if (error == std::errc{} && end == device.end()) {
      return ordinal;
    }
  }
  throw std::invalid_argument(fmt::format("device must be cpu or cuda:N, not '{}'", device));
}

std::unique_ptr<Region> reserve_region(std::string_view device, std::size_t size) {
  size = std::max<std::size_t>(size, 1);
  const auto ordinal = cuda_ordinal(device);
  if (!ordinal) {
    return reserve_host_region(size);
  }
#ifdef BATON_HAS_CUDA
  return reserve_cuda_region(*ordinal, size);
#else
  throw std::runtime_error(fmt::format("{} needs a Baton that was built with the CUDA toolkit", device));
#endif
}

#ifndef BATON_HAS_CUDA
std::vector<std::uint64_t> gpu_memory() { return {}; }

IpcRegion allocate_ipc_region(int ordinal, std::size_t /*size*/) {
  throw std::runtime_error(
      fmt::format("cuda:{} needs a Baton that was built with the CUDA toolkit", ordinal));
}
#endif

}  // namespace baton::memory

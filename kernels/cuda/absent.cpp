#include <fmt/core.h>

#include <stdexcept>

#include "kernels/kernels.hpp"

namespace baton::kernels {

std::unique_ptr<Kernels> make_cuda_kernels(int device) {
  throw std::runtime_error(fmt::format("cuda:{}: Baton was built without the CUDA toolkit", device));
}

}  // namespace baton::kernels

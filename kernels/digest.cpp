#include "kernels/digest.hpp"

#include "kernels/kernels.hpp"

namespace baton::kernels {

std::uint64_t digest_key(std::string_view tensor_name) {
  std::uint64_t key = 0;
  for (const char letter : tensor_name) {
    key = splitmix(key, static_cast<unsigned char>(letter));
  }
  return key;
}

}  // namespace baton::kernels

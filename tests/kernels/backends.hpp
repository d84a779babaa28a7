#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/kernels.hpp"

namespace baton::kernels {

using Bytes = std::vector<std::byte>;

Bytes random_bytes(std::size_t count, std::uint64_t seed);

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

struct Backend {
  std::string name;
  std::function<std::unique_ptr<Kernels>()> make;
  std::int64_t highway_target = 0;
  bool on_gpu = false;
};

std::ostream& operator<<(std::ostream& stream, const Backend& backend);

/// The reference, SIMD on each instruction set that this CPU has, and the CUDA kernels.
std::vector<Backend> all_backends();

/// The inputs and outputs of one call, in one block of memory with guard bytes around each.
class Image {
 public:
  /// Returns the offset, which lies `skew` bytes past a 256-byte boundary.
  std::size_t add(const Bytes& contents, std::size_t skew = 0);
  std::size_t reserve(std::size_t bytes, std::size_t skew = 0);

  const Bytes& bytes() const { return bytes_; }

 private:
  Bytes bytes_;
};

class BackendTest : public testing::TestWithParam<Backend> {
 protected:
  using Call = std::function<void(Kernels& kernels, std::byte* base)>;

  void SetUp() override;
  void TearDown() override;

  /// Runs the call on a copy of the image in the back end's memory, and returns that copy.
  Bytes run(const Image& image, const Call& call);
  static Bytes run_reference(const Image& image, const Call& call);
  /// The reference goes first. Every byte counts, so a write to a guard or an input fails too.
  void expect_same_as_reference(const Image& image, const Call& call);

 private:
  std::unique_ptr<Kernels> kernels_;
};

}  // namespace baton::kernels

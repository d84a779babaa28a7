#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "kernels/dtype.hpp"
#include "kernels/layout.hpp"
#include "kernels/quantization.hpp"

namespace baton::kernels {

/// A sum modulo 2^64 of terms keyed by tensor and byte position, so pieces add up however they are cut.
using Digest = std::uint64_t;

/// The key that tells one tensor's digest terms from another's.
std::uint64_t digest_key(std::string_view tensor_name);

/// A run of one tensor's elements to copy and convert. Addresses need only their dtype's alignment.
struct Transfer {
  const std::byte* source;
  /// Null to compute the digests and write nothing.
  std::byte* destination;
  std::uint64_t elements;
  DType from;
  DType to;
  std::uint64_t key;
  /// The index of the run's first element in the whole canonical tensor.
  std::uint64_t position;
};

struct TransferDigests {
  Digest read;
  Digest converted;
};

/// Whether a destination is read again soon enough to be worth keeping in the cache.
enum class Reuse : std::uint8_t { soon, late };

/// One expert's matrix to move between canonical form and `layout`. The two buffers do not overlap.
struct Relayout {
  const std::byte* source;
  std::byte* destination;
  ExpertShape shape;
  Layout layout;
};

class FusedKernels;

/// Every call takes a whole list and returns when its results are in memory. All back ends give the same
/// bytes. Bad arguments throw std::invalid_argument before anything is written. Not thread-safe.
class Kernels {
 public:
  virtual ~Kernels() = default;

  /// `digests` has one entry per transfer, or is empty to compute none.
  virtual void transfer(std::span<const Transfer> transfers, std::span<TransferDigests> digests,
                        Reuse reuse) = 0;
  virtual void to_runtime(std::span<const Relayout> matrices) = 0;
  virtual void to_canonical(std::span<const Relayout> matrices) = 0;

  /// Both throw UnquantizableWeight for the first bad item, and then leave all outputs unspecified.
  virtual void quantize_int(std::span<const IntQuantization> items) = 0;
  virtual void quantize_fp8(std::span<const Fp8Quantization> items) = 0;

  /// Null where the back end has none.
  virtual FusedKernels* fused() { return nullptr; }
};

std::unique_ptr<Kernels> make_reference_kernels();
std::unique_ptr<Kernels> make_simd_kernels(unsigned threads);

/// Works on memory that the GPU can address, on a stream of its own: whatever writes an input must have
/// finished before the call. Each call makes `device` the thread's current one. Throws std::runtime_error
/// without a driver, without that device, or in a build without the CUDA toolkit.
std::unique_ptr<Kernels> make_cuda_kernels(int device);

}  // namespace baton::kernels

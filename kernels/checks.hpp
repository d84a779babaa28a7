#pragma once

#include <span>

#include "kernels/fused.hpp"

// The argument checks that all back ends share. They throw std::invalid_argument and name the item.
namespace baton::kernels {

void check(std::span<const Transfer> transfers, std::span<const TransferDigests> digests);
void check(std::span<const Relayout> matrices);
void check(std::span<const BlockedTransfer> transfers, std::span<const TransferDigests> digests);
void check(std::span<const BlockedRead> matrices, std::span<const Digest> digests);
void check(std::span<const IntQuantization> items);
void check(std::span<const Fp8Quantization> items);

}  // namespace baton::kernels

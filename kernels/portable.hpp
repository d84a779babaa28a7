#pragma once

// Marks the code that the CPU and the GPU both run.
#ifdef __CUDACC__
#define BATON_PORTABLE __host__ __device__ __forceinline__
#else
#define BATON_PORTABLE inline
#endif

namespace baton::kernels {

template <class T>
BATON_PORTABLE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

// Device code cannot call std::min and std::max.

template <class T>
BATON_PORTABLE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
BATON_PORTABLE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

}  // namespace baton::kernels

baton_library(kernels
  checks.cpp digest.cpp dtype.cpp layout.cpp reference.cpp
  simd/pool.cpp simd/relayout.cpp simd/simd_kernels.cpp simd/transfer.cpp)
target_link_libraries(baton_kernels PRIVATE hwy::hwy Threads::Threads)

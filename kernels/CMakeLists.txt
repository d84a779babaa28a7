baton_library(kernels
  checks.cpp digest.cpp dtype.cpp layout.cpp quantization.cpp reference.cpp
  simd/pool.cpp simd/quantize_fp8.cpp simd/quantize_int.cpp simd/relayout.cpp simd/simd_kernels.cpp
  simd/transfer.cpp)
target_link_libraries(baton_kernels PRIVATE hwy::hwy Threads::Threads)
# A multiply and add that the compiler fused would round differently from one back end to the next.
target_compile_options(baton_kernels PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)

if(BATON_HAS_CUDA)
  # CMake learned this flag in 3.25.2, and Debian 12 has 3.25.1.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  target_sources(baton_kernels PRIVATE cuda/cuda_kernels.cu)
  target_link_libraries(baton_kernels PRIVATE CUDA::cudart_static)
  target_compile_options(baton_kernels PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:
    --fmad=false -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error>)
else()
  target_sources(baton_kernels PRIVATE cuda/absent.cpp)
endif()

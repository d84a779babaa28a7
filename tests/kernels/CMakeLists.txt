baton_test(kernels baton_kernels backends.cpp layout_test.cpp transfer_test.cpp)
target_link_libraries(kernels_test PRIVATE hwy::hwy)

baton_library(weights ledger.cpp manifest.cpp plan.cpp post_process.cpp probe.cpp)
target_link_libraries(baton_weights PUBLIC baton_kernels PRIVATE Boost::json)

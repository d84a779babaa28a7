baton_library(weights
  cuts.cpp destinations.cpp ledger.cpp manifest.cpp parallel.cpp plan.cpp post_process.cpp probe.cpp scheme.cpp
  shard.cpp shard_json.cpp supply.cpp window.cpp working_memory.cpp)
target_link_libraries(baton_weights PUBLIC baton_kernels PRIVATE Boost::json)

add_subdirectory(faults)
add_subdirectory(invariants)
add_subdirectory(coordinator)
add_subdirectory(fuzz)
add_subdirectory(job)
add_subdirectory(kernels)
add_subdirectory(protocol)
add_subdirectory(simulation)

baton_library(scenario scenario/scenario.cpp)
target_link_libraries(baton_scenario PUBLIC GTest::gtest)

baton_test(cluster baton_cluster cluster/seats_test.cpp)
baton_test(core "baton_core;baton_scenario"
  core/core_test.cpp core/itineraries_test.cpp core/rollout_parts_test.cpp core/setup_test.cpp)
baton_test(process baton_process process/children_test.cpp process/janitor_test.cpp)
baton_test(service "baton_service;baton_scenario" service/service_test.cpp)
baton_test(sglang "baton_worker;baton_scenario" worker/sglang_test.cpp)
baton_test(stream baton_worker worker/delta_test.cpp worker/mirror_test.cpp)
baton_test(weights baton_weights
  weights/plan_test.cpp weights/post_process_test.cpp weights/probe_test.cpp weights/shard_test.cpp
  weights/window_test.cpp)
baton_test(worker "baton_worker;baton_scenario"
  worker/arena_test.cpp worker/lifecycle_test.cpp worker/relay_test.cpp worker/backlog_test.cpp
  worker/fused_test.cpp worker/sharded_update_test.cpp worker/turns_test.cpp)
target_compile_options(worker_test PRIVATE -ffp-contract=off)

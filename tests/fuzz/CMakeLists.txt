baton_library(fuzz_targets job.cpp targets.cpp weights.cpp wire.cpp)
target_link_libraries(baton_fuzz_targets PRIVATE baton_job baton_protocol baton_random_message baton_weights)

baton_test(fuzz baton_fuzz_targets replay_test.cpp)

# Only clang can link it: see scripts/fuzz.
add_executable(baton-fuzz EXCLUDE_FROM_ALL entry.cpp)
target_link_libraries(baton-fuzz PRIVATE baton_fuzz_targets -fsanitize=fuzzer)

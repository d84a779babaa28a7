add_executable(faults_test
  bad_input_test.cpp events.cpp job.cpp judge.cpp launch_test.cpp matrix_test.cpp processes.cpp rehearsal.cpp
  replacement_test.cpp resume_test.cpp streaming_test.cpp)
target_link_libraries(faults_test PRIVATE baton_invariants Boost::json GTest::gmock_main)

# Many tests in one process, so that they share the unbroken runs which they are compared with.
add_test(NAME Faults COMMAND faults_test --gtest_filter=-Full* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME FullFaults COMMAND faults_test --gtest_filter=Full* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(Faults PROPERTIES LABELS jobs RUN_SERIAL ON)
set_tests_properties(FullFaults PROPERTIES LABELS "jobs;full" RUN_SERIAL ON)

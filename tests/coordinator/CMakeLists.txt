baton_test(coordinator baton_coordinator
  carried_test.cpp damage_test.cpp format_one_test.cpp kill_test.cpp logs_test.cpp resume_test.cpp retraction_test.cpp
  scripted_runs.cpp status_test.cpp)
target_link_libraries(coordinator_test PRIVATE Boost::json)

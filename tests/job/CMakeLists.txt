baton_test(job baton_job
  cluster_test.cpp combinations_test.cpp job_folder.cpp keys_test.cpp overrides_test.cpp parallel_test.cpp
  paths_test.cpp reference_test.cpp resolved_test.cpp rollouts_test.cpp saved_files_test.cpp servers_test.cpp)
target_link_libraries(job_test PRIVATE baton_protocol Boost::json)

baton_library(job
  advice.cpp changes.cpp cluster_rules.cpp engine_rules.cpp faults.cpp json_schema.cpp load.cpp origins.cpp
  overrides.cpp parallel_sizes.cpp paths.cpp
  problems.cpp resolve.cpp rollout_rules.cpp rules.cpp scalars.cpp schema.cpp syntax.cpp to_job.cpp unserved.cpp
  values.cpp yaml_reader.cpp yaml_writer.cpp)
target_link_libraries(baton_job PUBLIC Boost::headers PRIVATE baton_protocol Boost::json yaml-cpp)

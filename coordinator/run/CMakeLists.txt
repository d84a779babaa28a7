baton_library(run
  carried.cpp checkpoints.cpp database.cpp earlier_run.cpp eval_log.cpp files.cpp journal.cpp lock.cpp log.cpp
  log_summary.cpp models.cpp rows.cpp run_folder.cpp same_job.cpp samples.cpp service_folder.cpp status_file.cpp)
target_link_libraries(baton_run PUBLIC baton_core Threads::Threads PRIVATE Boost::json SQLite::SQLite3)

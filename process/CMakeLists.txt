baton_library(process
  background.cpp census.cpp children.cpp companion.cpp janitor.cpp lineage.cpp loop.cpp python.cpp socket_folder.cpp)
target_link_libraries(baton_process PRIVATE Boost::headers Threads::Threads)

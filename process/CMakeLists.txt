baton_library(process background.cpp children.cpp loop.cpp python.cpp)
target_link_libraries(baton_process PRIVATE Boost::headers Threads::Threads)

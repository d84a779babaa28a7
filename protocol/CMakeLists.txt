baton_library(protocol decode.cpp encode.cpp envelope.cpp hub.cpp link.cpp port.cpp roster.cpp servers.cpp socket.cpp)
target_link_libraries(baton_protocol PRIVATE Boost::json cppzmq Threads::Threads)

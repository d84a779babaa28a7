baton_library(protocol
  context.cpp decode.cpp encode.cpp envelope.cpp hub.cpp invitation.cpp link.cpp network.cpp port.cpp roster.cpp
  servers.cpp socket.cpp)
target_link_libraries(baton_protocol PRIVATE Boost::json cppzmq Threads::Threads)

baton_library(random_message random_message.cpp)

baton_test(protocol "baton_protocol;baton_process;baton_random_message"
  codec_test.cpp hub_test.cpp keys_test.cpp limits_test.cpp link_test.cpp roster_test.cpp)

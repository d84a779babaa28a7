baton_library(invariants checker.cpp stream.cpp)

baton_test(invariants baton_invariants checker_test.cpp)

# The readers and the models of the program.
target_sources(unit_suite PRIVATE delimited_files_test.cpp dlrm_test.cpp)

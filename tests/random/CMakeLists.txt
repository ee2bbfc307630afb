add_executable(random_schedules main.cc oracle.cc programs.cc steps.cc)
target_compile_options(random_schedules PRIVATE -O0)
target_link_libraries(random_schedules PRIVATE tilewright)
add_test(NAME random_schedules COMMAND random_schedules --count 1000 --min-accepted 1)

# One program for each folder, so that a layer's tests build and run alone.
find_package(GTest REQUIRED)
find_library(RAPIDCHECK_LIBRARY rapidcheck REQUIRED)

file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(folder IN LISTS entries)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cc)
  if(sources)
    add_executable(${folder}_test ${sources})
    target_include_directories(${folder}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_compile_options(${folder}_test PRIVATE -O0)
    target_link_libraries(${folder}_test PRIVATE tilewright GTest::gmock_main ${RAPIDCHECK_LIBRARY})
    add_test(NAME ${folder} COMMAND ${folder}_test)
    set_tests_properties(${folder} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1;TILEWRIGHT_DB=")
  endif()
endforeach()

# The runtime's loader, not the linker, takes this object file.
add_library(planted_kernel OBJECT tune/planted_kernel.cc)
target_link_libraries(planted_kernel PRIVATE tilewright_runtime)
target_compile_options(planted_kernel PRIVATE -fno-sanitize=all -fno-exceptions)
target_compile_definitions(tune_test PRIVATE PLANTED_KERNEL="$<TARGET_OBJECTS:planted_kernel>")
add_dependencies(tune_test planted_kernel)

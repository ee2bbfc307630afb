# The worker has none of the compiler in it, so it starts in a millisecond. The library looks for it
# in its own folder.
add_executable(tilewright-worker worker.cc)
target_link_libraries(tilewright-worker PRIVATE tilewright_support tilewright_runtime)
set_target_properties(tilewright-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${TILEWRIGHT_PACKAGE_DIR})
add_dependencies(tilewright tilewright-worker)
install(TARGETS tilewright-worker DESTINATION tilewright)

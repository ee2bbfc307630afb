# The worker has none of the compiler in it, so it starts in a millisecond. The library looks for it
# in its own folder.
add_executable(tilewright-worker worker.cc)
target_link_libraries(tilewright-worker PRIVATE tilewright_support tilewright_simulator tilewright_runtime)
add_dependencies(tilewright tilewright-worker)

add_executable(tilewright-command main.cc commands.cc db.cc doctor.cc facts.cc npy.cc)
target_link_libraries(tilewright-command PRIVATE tilewright)
target_compile_definitions(tilewright-command PRIVATE TILEWRIGHT_VERSION="${PROJECT_VERSION}")
set_target_properties(tilewright-command PROPERTIES OUTPUT_NAME tilewright INSTALL_RPATH $ORIGIN)

set_target_properties(tilewright-worker tilewright-command
                      PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${TILEWRIGHT_PACKAGE_DIR})
install(TARGETS tilewright-worker tilewright-command DESTINATION tilewright)

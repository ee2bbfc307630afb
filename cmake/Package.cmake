# What `cmake --install` and the wheel hold for C and C++ programs, all in one folder.

# Exported kernels are linked with these. The first needs only the C library.
file(GLOB bare_sources CONFIGURE_DEPENDS src/runtime/bare/*.cc)
set_source_files_properties(${bare_sources} PROPERTIES COMPILE_OPTIONS -fno-exceptions)
add_library(tilewright-bare STATIC $<FILTER:$<TARGET_OBJECTS:tilewright_runtime>,INCLUDE,/runtime/bare/>)
add_library(tilewright-cuda STATIC "$<FILTER:$<TARGET_OBJECTS:tilewright_runtime>,EXCLUDE,/runtime/(bare/|worker)>"
            $<TARGET_OBJECTS:tilewright_simulator> $<TARGET_OBJECTS:tilewright_support>)
set_target_properties(tilewright-bare tilewright-cuda PROPERTIES LINKER_LANGUAGE CXX
                      ARCHIVE_OUTPUT_DIRECTORY ${TILEWRIGHT_PACKAGE_DIR})
add_dependencies(tilewright tilewright-bare tilewright-cuda)
install(TARGETS tilewright-bare tilewright-cuda DESTINATION tilewright)

target_compile_features(tilewright INTERFACE cxx_std_20)
install(TARGETS tilewright EXPORT Tilewright DESTINATION tilewright INCLUDES DESTINATION tilewright/include)
install(EXPORT Tilewright NAMESPACE Tilewright:: FILE TilewrightConfig.cmake DESTINATION tilewright/cmake)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(TilewrightConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/TilewrightConfigVersion.cmake DESTINATION tilewright/cmake)

install(DIRECTORY src/ DESTINATION tilewright/include/tilewright FILES_MATCHING PATTERN *.h)
# For another architecture, exporting compiles these. The link gives the build tree the same layout.
install(FILES ${bare_sources} DESTINATION tilewright/include/tilewright/runtime/bare)
file(MAKE_DIRECTORY ${TILEWRIGHT_PACKAGE_DIR}/include)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src ${TILEWRIGHT_PACKAGE_DIR}/include/tilewright SYMBOLIC)
# Our headers include these, and the library holds the code of this very version of fmt.
install(DIRECTORY ${libfmt-dev_INCLUDE_DIR}/fmt ${libdlpack-dev_INCLUDE_DIR}/dlpack DESTINATION tilewright/include)

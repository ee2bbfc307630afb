find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cc)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE tilewright)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${TILEWRIGHT_PACKAGE_DIR}
                                       INSTALL_RPATH $ORIGIN)

# With these links, PYTHONPATH=build/python imports the package straight from the sources.
file(MAKE_DIRECTORY ${TILEWRIGHT_PACKAGE_DIR})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tilewright tilewright/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tilewright/${entry}
       ${TILEWRIGHT_PACKAGE_DIR}/${entry} SYMBOLIC)
endforeach()

if(NOT TILEWRIGHT_SANITIZE)
  add_custom_command(
    TARGET _core POST_BUILD
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/write_stubs.py ${TILEWRIGHT_PACKAGE_DIR})
endif()

# A wheel holds these beside the package's Python files.
install(TARGETS _core DESTINATION tilewright)
install(FILES ${TILEWRIGHT_PACKAGE_DIR}/_core.pyi DESTINATION tilewright)

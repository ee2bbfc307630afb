# One folder of src/ is one target. Its include path holds a link to that folder alone, so an
# include against the order of the layers fails to build.
function(tilewright_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" DEPENDS)
  set(folder ${PROJECT_SOURCE_DIR}/src/${name})
  set(include_dir ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${include_dir}/tilewright)
  file(CREATE_LINK ${folder} ${include_dir}/tilewright/${name} SYMBOLIC)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  if(NOT sources)
    set(sources ${PROJECT_BINARY_DIR}/empty.cc)
    file(TOUCH ${sources})
  endif()
  add_library(tilewright_${name} OBJECT ${sources})
  target_include_directories(tilewright_${name} PUBLIC ${include_dir})
  list(TRANSFORM arg_DEPENDS PREPEND tilewright_)
  target_link_libraries(tilewright_${name} PUBLIC ${arg_DEPENDS})
  set_property(GLOBAL APPEND PROPERTY TILEWRIGHT_LAYERS tilewright_${name})
endfunction()

# Links the layers into the one shared library. What it takes from static libraries stays hidden,
# so that its LLVM can live beside another package's.
function(tilewright_library)
  get_property(layers GLOBAL PROPERTY TILEWRIGHT_LAYERS)
  add_library(tilewright SHARED)
  target_link_libraries(tilewright PRIVATE ${layers})
  foreach(layer IN LISTS layers)
    target_include_directories(
      tilewright INTERFACE $<BUILD_INTERFACE:$<TARGET_PROPERTY:${layer},INTERFACE_INCLUDE_DIRECTORIES>>)
  endforeach()
  target_link_options(tilewright PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic-functions
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  if(NOT TILEWRIGHT_SANITIZE)
    target_sources(tilewright PRIVATE ${PROJECT_SOURCE_DIR}/src/recycle.cc)
    target_link_options(tilewright PRIVATE LINKER:--wrap=_Znwm,--wrap=_ZdlPvm)
  endif()
  set_target_properties(tilewright PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${TILEWRIGHT_PACKAGE_DIR})
endfunction()

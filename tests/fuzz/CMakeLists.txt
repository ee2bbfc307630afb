# One libFuzzer program for each *_fuzzer.cc. They link only the layers below code generation.
file(GLOB sources CONFIGURE_DEPENDS *_fuzzer.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE tilewright_support tilewright_runtime tilewright_ir
                                        tilewright_arith tilewright_script tilewright_schedule)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()

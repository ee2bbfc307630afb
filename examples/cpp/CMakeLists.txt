# A project of its own, which uses an installed Tilewright:
#   cmake -S examples/cpp -B /tmp/example -DCMAKE_PREFIX_PATH=<the prefix, or site-packages>
cmake_minimum_required(VERSION 3.20)
project(TilewrightExample CXX)

find_package(Tilewright 0.1 REQUIRED)
add_executable(matvec matvec.cpp)
target_link_libraries(matvec PRIVATE Tilewright::tilewright)

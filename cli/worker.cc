// The program that the tuner starts to run its candidates.
#include "tilewright/runtime/worker.h"

#include <cstdio>
#include <exception>
#include <string>

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fputs("tilewright-worker is started by the tuner, and is of no use by itself\n", stderr);
    return 2;
  }
  try {
    tilewright::runtime::serve(std::stoi(argv[1]), std::stoi(argv[2]), std::stoi(argv[3]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tilewright-worker: %s\n", error.what());
    return 1;
  }
}

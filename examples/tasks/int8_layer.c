/* Passes batches from stdin to stdout through the layer that int8_layer.py exports. */
#include <stdio.h>

#include "layer.h"

static uint8_t input[64][512], output[64][512];

int main(void) {
  while (fread(input, sizeof input, 1, stdin) == 1) {
    const int status = layer(input[0], output[0]);
    if (status != 0) {
      fprintf(stderr, "layer failed with code %d\n", status);
      return 1;
    }
    if (fwrite(output, sizeof output, 1, stdout) != 1) return 1;
  }
  return 0;
}

/* Parsing FLAC's frames (RFC 9639) into residuals and predictors, eight subframes side by side. */

#include "kernels.h"

enum { LANES = 8, MOST_TAPS = 32, LARGEST_BLOCK = 65536 };
enum { LEFT_SIDE = 8, SIDE_RIGHT, MID_SIDE };

typedef int32_t Lanes __attribute__((vector_size(4 * LANES), aligned(4)));

/* A lane is one channel of one frame. */
typedef struct {
    Lanes taps[MOST_TAPS], order, shift, bits, wasted, size, layout;
    Lanes *values; /* Warm-up samples and then residuals, after MOST_TAPS rows of room. */
} Group;

typedef struct {
    const uint8_t *bytes;
    uint64_t size, at; /* In bytes, and in bits. */
    uint64_t frames, samples; /* Of one channel, so far. */
    int channels, largest_block;
    int rate; /* In Hz, once a frame has named it. */
} Stream;

int parse_frame(Stream *stream, Group *group, int lane);

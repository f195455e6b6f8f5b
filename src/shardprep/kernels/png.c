#include "kernels.h"

enum { NONE, SUB, UP, AVERAGE, PAETH };

/* One pixel's channels side by side. Each depends on the pixel before, so no more fit at once. */
typedef int16_t Pixel __attribute__((vector_size(16)));
typedef uint8_t Bytes __attribute__((vector_size(8)));

static inline Pixel load(const uint8_t *from) {
    uint32_t word;
    memcpy(&word, from, 4);
    typedef uint32_t Words __attribute__((vector_size(16)));
    typedef uint8_t Wide __attribute__((vector_size(16)));
    Wide bytes = (Wide)(Words){word, 0, 0, 0}, zero = {0};
#define INTERLEAVED 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#ifdef __clang__
    return (Pixel)__builtin_shufflevector(bytes, zero, INTERLEAVED);
#else
    return (Pixel)__builtin_shuffle(bytes, zero, (Wide){INTERLEAVED});
#endif
}

static inline Pixel choose(Pixel condition, Pixel yes, Pixel no) {
    return (condition & yes) | (~condition & no);
}

static inline Pixel magnitude(Pixel value) { return choose(value < 0, -value, value); }

#define EACH_PIXEL(prediction)                                    \
    for (Py_ssize_t x = 0; x < width; x++, corner = up) {         \
        up = load(above + 4 * x);                                 \
        left = (load(in + 3 * x) + (prediction)) & 255;           \
        Bytes packed = __builtin_convertvector(left, Bytes);      \
        memcpy(out + 4 * x, &packed, 4);                          \
    }

static inline Pixel paeth(Pixel left, Pixel up, Pixel corner) {
    Pixel from_left = magnitude(up - corner), from_up = magnitude(left - corner);
    Pixel from_corner = magnitude(left + up - corner - corner);
    return choose((from_left > from_up) | (from_left > from_corner),
                  choose(from_up > from_corner, corner, up), left);
}

/* It reads one byte past the row. The fourth channel of `out` means nothing. */
WIDEST_VECTORS
static void color_row(int filter, const uint8_t *in, const uint8_t *above, uint8_t *out,
                      Py_ssize_t width) {
    Pixel left = {0}, up = {0}, corner = {0};
    if (filter == NONE) EACH_PIXEL(0)
    if (filter == SUB) EACH_PIXEL(left)
    if (filter == UP) EACH_PIXEL(up)
    if (filter == AVERAGE) EACH_PIXEL((left + up) >> 1)
    if (filter == PAETH) EACH_PIXEL(paeth(left, up, corner))
}

static void grey_row(int filter, const uint8_t *restrict in, const uint8_t *restrict above,
                     uint8_t *restrict out, Py_ssize_t width) {
    uint8_t left = 0, corner = 0;
    Py_ssize_t x = 0;
    if (filter == NONE) memcpy(out, in, width);
    if (filter == SUB) for (; x < width; x++) out[x] = left += in[x];
    if (filter == UP) for (; x < width; x++) out[x] = in[x] + above[x];
    if (filter == AVERAGE) for (; x < width; x++) out[x] = left = in[x] + ((left + above[x]) >> 1);
    if (filter == PAETH)
        for (; x < width; corner = above[x++]) {
            int up = above[x], from_left = abs(up - corner), from_up = abs(left - corner);
            int from_corner = abs(left + up - 2 * corner);
            int other = from_up <= from_corner ? up : corner;
            out[x] = left = in[x] + (from_left <= from_up && from_left <= from_corner ? left : other);
        }
}

/* (inflated rows and one spare byte, the row above them, their rows out, 1 or 3 channels): undo
   PNG's filters, into one byte a pixel or four. Returns whether every filter was a known one. */
PyObject *unfilter_png(PyObject *module, PyObject *arguments) {
    Py_buffer in, above, out;
    int channels;
    if (!PyArg_ParseTuple(arguments, "y*y*w*i", &in, &above, &out, &channels)) return NULL;
    Py_ssize_t width = above.len / (channels == 3 ? 4 : 1), rows = width ? out.len / above.len : 0;
    Py_ssize_t stride = 1 + width * channels;
    int sound = (channels == 1 || channels == 3) && rows && in.len > rows * stride;
    const uint8_t *previous = above.buf;
    for (Py_ssize_t row = 0; sound && row < rows; row++) {
        const uint8_t *from = (const uint8_t *)in.buf + row * stride;
        uint8_t *to = (uint8_t *)out.buf + row * above.len;
        sound = from[0] <= PAETH;
        (channels == 3 ? color_row : grey_row)(from[0], from + 1, previous, to, width);
        previous = to;
    }
    PyBuffer_Release(&in);
    PyBuffer_Release(&above);
    PyBuffer_Release(&out);
    return PyBool_FromLong(sound);
}

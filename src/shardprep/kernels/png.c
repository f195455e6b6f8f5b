/* Undoing PNG's filters. Averages and Paeth's predictor wait for the pixel to the left and the one
   above, so four rows go at once, each a pixel behind the row above it. */

#include "kernels.h"

enum { NONE, SUB, UP, AVERAGE, PAETH };
enum { TOGETHER = 4 };

/* One pixel of each of those rows, in four bytes. */
typedef uint8_t Bytes __attribute__((vector_size(16)));
typedef uint32_t Pixels __attribute__((vector_size(16)));

typedef struct {
    const uint8_t *in, *above;
    uint8_t *out;
    Py_ssize_t width, count;
} Rows;

#define KEPT(channels) ((channels) == 3 ? 4 : 1) /* The fourth byte of a colour means nothing. */

INLINED Bytes choose(Bytes condition, Bytes yes, Bytes no) { return no ^ (condition & (yes ^ no)); }

#ifdef __SSE2__
#include <emmintrin.h>
INLINED Bytes least(Bytes a, Bytes b) { return (Bytes)_mm_min_epu8((__m128i)a, (__m128i)b); }
INLINED Bytes most(Bytes a, Bytes b) { return (Bytes)_mm_max_epu8((__m128i)a, (__m128i)b); }
INLINED Pixels moved_down(Pixels rows) { return (Pixels)_mm_slli_si128((__m128i)rows, 4); }
#else
INLINED Bytes least(Bytes a, Bytes b) { return choose((Bytes)(a < b), a, b); }
INLINED Bytes most(Bytes a, Bytes b) { return choose((Bytes)(a < b), b, a); }
INLINED Pixels moved_down(Pixels rows) { return (Pixels){0, rows[0], rows[1], rows[2]}; }
#endif

INLINED Bytes apart(Bytes a, Bytes b) { return most(a, b) - least(a, b); }
INLINED Bytes at_most(Bytes a, Bytes b) { return (Bytes)(least(a, b) == a); }

INLINED Bytes paeth(Bytes left, Bytes up, Bytes corner) {
    Bytes from_left = apart(up, corner), from_up = apart(left, corner);
    /* With both on one side of the corner it is their sum, for which 255 does as well. */
    Bytes one_side = (Bytes)(at_most(up, corner) == at_most(left, corner));
    Bytes from_corner = apart(from_left, from_up) | one_side;
    Bytes nearer = choose(at_most(from_left, from_up), left, up);
    return choose(at_most(least(from_left, from_up), from_corner), nearer, corner);
}

INLINED uint32_t load(const uint8_t *from, int bytes) {
    uint32_t word = 0;
    memcpy(&word, from, bytes);
    return word;
}

typedef struct {
    Bytes left, corner;
    Bytes uses_left, uses_up, uses_corner, averages;
} Wave;

/* Column x of the first row. Away from the `edge`, every row has a pixel, and another after it. */
INLINED void step(Wave *wave, const Rows *rows, Py_ssize_t x, int channels, int edge) {
    Py_ssize_t width = rows->width, stride = 1 + width * channels, kept = KEPT(channels);
#define PRESENT(row) (!edge || (row < rows->count && row <= x && x - row < width))
#define FILTERED(row) \
    (PRESENT(row) ? load(rows->in + row * stride + 1 + (x - row) * channels, edge ? channels : kept) : 0)
    Bytes filtered = (Bytes)(Pixels){FILTERED(0), FILTERED(1), FILTERED(2), FILTERED(3)};
    Pixels above = {PRESENT(0) ? load(rows->above + kept * x, kept) : 0};
    Bytes left = wave->left, up = (Bytes)(moved_down((Pixels)left) | above);
    /* The simpler filters are Paeth's, with zeros for the pixels that they do not use. */
    Bytes nearest = paeth(left & wave->uses_left, up & wave->uses_up, wave->corner & wave->uses_corner);
    Bytes average = ((left & up) + ((left ^ up) >> 1)) & wave->averages;
    wave->left = filtered + average + nearest;
    wave->corner = up;
    for (int row = 0; row < TOGETHER; row++) {
        uint32_t pixel = ((Pixels)wave->left)[row];
        if (PRESENT(row)) memcpy(rows->out + kept * (row * width + x - row), &pixel, kept);
    }
}

INLINED void unfilter_together(const Rows *rows, int channels) {
    Pixels filters = {0};
    for (int row = 0; row < rows->count; row++) filters[row] = rows->in[row * (1 + rows->width * channels)];
    Bytes is_paeth = (Bytes)(filters == PAETH);
    Wave wave = {.uses_left = is_paeth | (Bytes)(filters == SUB), .uses_corner = is_paeth,
                 .uses_up = is_paeth | (Bytes)(filters == UP), .averages = (Bytes)(filters == AVERAGE)};
    Py_ssize_t x = 0;
    for (; x < TOGETHER - 1; x++) step(&wave, rows, x, channels, 1);
    for (; rows->count == TOGETHER && x < rows->width - 1; x++) step(&wave, rows, x, channels, 0);
    for (; x < rows->width + TOGETHER - 1; x++) step(&wave, rows, x, channels, 1);
}

static void color_row(int filter, const uint8_t *in, const uint8_t *above, uint8_t *out,
                      Py_ssize_t width) {
    Bytes pixel = {0};
    for (Py_ssize_t x = 0; x < width; x++) {
        if (filter != SUB) pixel = (Bytes)(Pixels){filter == UP ? load(above + 4 * x, 4) : 0};
        pixel += (Bytes)(Pixels){x + 1 < width ? load(in + 3 * x, 4) : load(in + 3 * x, 3)};
        memcpy(out + 4 * x, &pixel, 4);
    }
}

static void grey_row(int filter, const uint8_t *restrict in, const uint8_t *restrict above,
                     uint8_t *restrict out, Py_ssize_t width) {
    uint8_t left = 0;
    if (filter == NONE) memcpy(out, in, width);
    if (filter == SUB) for (Py_ssize_t x = 0; x < width; x++) out[x] = left += in[x];
    if (filter == UP) for (Py_ssize_t x = 0; x < width; x++) out[x] = in[x] + above[x];
}

WIDEST_VECTORS
static void unfilter(Rows rows, int channels) {
    Py_ssize_t line = rows.width * KEPT(channels);
    for (Py_ssize_t rest = rows.count; rest; rest -= rows.count) {
        int filter = rows.in[0];
        rows.count = filter < AVERAGE ? 1 : rest < TOGETHER ? rest : TOGETHER;
        if (filter < AVERAGE)
            (channels == 3 ? color_row : grey_row)(filter, rows.in + 1, rows.above, rows.out, rows.width);
        else if (channels == 3) unfilter_together(&rows, 3);
        else unfilter_together(&rows, 1);
        rows.in += rows.count * (1 + rows.width * channels);
        rows.out += rows.count * line;
        rows.above = rows.out - line;
    }
}

/* (inflated rows, the row above them, their rows out, 1 or 3 channels): undo PNG's filters, into
   one byte a pixel or four. Returns whether every filter was a known one. */
PyObject *unfilter_png(PyObject *module, PyObject *arguments) {
    Py_buffer in, above, out;
    int channels;
    if (!PyArg_ParseTuple(arguments, "y*y*w*i", &in, &above, &out, &channels)) return NULL;
    Py_ssize_t width = above.len / KEPT(channels), count = width ? out.len / above.len : 0;
    Py_ssize_t stride = 1 + width * channels;
    int sound = (channels == 1 || channels == 3) && count && in.len >= count * stride;
    for (Py_ssize_t row = 0; sound && row < count; row++)
        sound = ((const uint8_t *)in.buf)[row * stride] <= PAETH;
    if (sound) unfilter((Rows){in.buf, above.buf, out.buf, width, count}, channels);
    PyBuffer_Release(&in);
    PyBuffer_Release(&above);
    PyBuffer_Release(&out);
    return PyBool_FromLong(sound);
}

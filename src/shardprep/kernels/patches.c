#include "floats.h"

WIDEST_VECTORS
static void crop(const uint8_t *restrict cells, Py_ssize_t stored, const int64_t *picks,
                 Py_ssize_t count, Py_ssize_t side, float *restrict out) {
    /* Whole cells are one long line, which the compiler vectorises best. */
    Py_ssize_t planes = side == stored ? 1 : 3, lines = side == stored ? 1 : side;
    Py_ssize_t width = side == stored ? 3 * side * side : side;
    int large = count * side * side * 12 >= SMALLEST_STREAMED / 8; /* It is one of several fields. */
    int streams = streaming_pays && large && width % 16 == 0 && CAN_STREAM(out);
    for (const int64_t *pick = picks; pick < picks + 3 * count; pick += 3) {
        const uint8_t *cell = cells + (3 * pick[0] * stored + pick[1]) * stored + pick[2];
        const int64_t *next = pick + 3 < picks + 3 * count ? pick + 3 : pick;
        Py_ssize_t ahead = cells + (3 * next[0] * stored + next[1]) * stored + next[2] - cell;
        for (Py_ssize_t plane = 0; plane < planes; plane++)
            for (Py_ssize_t line = 0; line < lines; line++, out += width) {
                const uint8_t *from = cell + (plane * stored + line) * stored;
                Py_ssize_t at = 0;
                for (; at + 16 <= width; at += 16) {
                    __builtin_prefetch(from + ahead + at);
                    Floats first = EIGHT_AT(from + at), second = EIGHT_AT(from + at + 8);
                    PUT_LINE(out + at, first * HIGH + first * LOW, second * HIGH + second * LOW, streams);
                }
                for (; at < width; at++) out[at] = from[at] / 255.0f;
            }
    }
    FINISH_STREAMING();
}

/* (uint8 cells of 3 x stored x stored, stored, int64 rows of (cell, top, left), side, float32 out):
   each row's square of its cell, over 255. */
PyObject *crop_cells(PyObject *module, PyObject *arguments) {
    Py_buffer cells, picks, out;
    Py_ssize_t stored, side;
    if (!PyArg_ParseTuple(arguments, "y*ny*nw*", &cells, &stored, &picks, &side, &out)) return NULL;
    Py_ssize_t count = picks.len / 24;
    int fits = 0 < side && side <= stored && stored < 1 << 20 && out.len / (12 * side * side) == count;
    const int64_t *pick = picks.buf;
    for (Py_ssize_t row = 0; fits && row < count; row++, pick += 3)
        fits = 0 <= pick[0] && pick[0] < cells.len / (3 * stored * stored) && 0 <= pick[1] &&
               pick[1] <= stored - side && 0 <= pick[2] && pick[2] <= stored - side;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        crop(cells.buf, stored, picks.buf, count, side, out.buf);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&cells);
    PyBuffer_Release(&picks);
    PyBuffer_Release(&out);
    if (!fits) return PyErr_Format(PyExc_ValueError, "a patch lies outside the buffers");
    Py_RETURN_NONE;
}

#include "kernels.h"

enum { LEVELS = 256, STRIDE = 48 }; /* A stride is whole pixels in, and whole cache lines out. */

static void look_up(const uint8_t *restrict pixels, const float *restrict table,
                    float *restrict out, Py_ssize_t count) {
    Py_ssize_t at = 0;
    for (; at + STRIDE <= count; at += STRIDE) {
        for (int line = 0; line < STRIDE; line += 16) PREPARE_TO_WRITE(out + at + line);
#pragma GCC unroll 48
        for (int i = 0; i < STRIDE; i++) out[at + i] = table[i % 3 * LEVELS + pixels[at + i]];
    }
    for (; at < count; at++) out[at] = table[at % 3 * LEVELS + pixels[at]];
}

/* (uint8 pixels, float32 table of 3 x 256, float32 out): out[i] = table[i % 3, pixels[i]] */
PyObject *look_up_pixels(PyObject *module, PyObject *arguments) {
    Py_buffer pixels, table, out;
    if (!PyArg_ParseTuple(arguments, "y*y*w*", &pixels, &table, &out)) return NULL;
    int fits = table.len == 3 * LEVELS * 4 && out.len == 4 * pixels.len;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        look_up(pixels.buf, table.buf, out.buf, pixels.len);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&pixels);
    PyBuffer_Release(&table);
    PyBuffer_Release(&out);
    if (!fits) return PyErr_Format(PyExc_ValueError, "the sizes of the buffers do not match");
    Py_RETURN_NONE;
}

static void pack(const uint8_t *restrict rgbx, uint8_t *restrict rgb, Py_ssize_t pixels) {
    if (!pixels) return;
    /* Four bytes move as one word; the next pixel overwrites the spare one. */
#pragma GCC unroll 8
    for (Py_ssize_t i = 0; i < pixels - 1; i++) memcpy(rgb + 3 * i, rgbx + 4 * i, 4);
    memcpy(rgb + 3 * (pixels - 1), rgbx + 4 * (pixels - 1), 3);
}

/* (uint8 RGBX pixels, uint8 RGB out) */
PyObject *drop_fourth_channel(PyObject *module, PyObject *arguments) {
    Py_buffer rgbx, rgb;
    if (!PyArg_ParseTuple(arguments, "y*w*", &rgbx, &rgb)) return NULL;
    int fits = rgbx.len % 4 == 0 && rgb.len == rgbx.len / 4 * 3;
    if (fits) pack(rgbx.buf, rgb.buf, rgbx.len / 4);
    PyBuffer_Release(&rgbx);
    PyBuffer_Release(&rgb);
    if (!fits) return PyErr_Format(PyExc_ValueError, "the sizes of the buffers do not match");
    Py_RETURN_NONE;
}

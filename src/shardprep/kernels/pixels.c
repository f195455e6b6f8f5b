#include "kernels.h"

enum { STRIDE = 48 }; /* Whole pixels in, and whole cache lines out. */

WIDEST_VECTORS
static void scale_widely(const uint8_t *restrict pixels, const float steps[3][3],
                         float *restrict out, Py_ssize_t count, int streams) {
    float unit[STRIDE], shift[STRIDE], divisor[STRIDE];
    for (int i = 0; i < STRIDE; i++) {
        unit[i] = steps[0][i % 3];
        shift[i] = steps[1][i % 3];
        divisor[i] = steps[2][i % 3];
    }
    int divides = divisor[0] != 1 || divisor[1] != 1 || divisor[2] != 1;
    Py_ssize_t at = 0;
#define SHIFTED(i) (over_255(pixels[at + i], unit[i]) - shift[i])
    for (; streams && at + STRIDE <= count; at += STRIDE) {
        float made[STRIDE];
        for (int i = 0; i < STRIDE; i++) made[i] = SHIFTED(i);
        if (divides)
            for (int i = 0; i < STRIDE; i++) made[i] /= divisor[i];
        for (int i = 0; i < STRIDE; i += 4) STREAM_FOUR(out + at + i, made + i);
    }
    for (; at + STRIDE <= count; at += STRIDE) {
        for (int line = 0; line < STRIDE; line += 16) PREPARE_TO_WRITE(out + at + line);
        if (divides)
            for (int i = 0; i < STRIDE; i++) out[at + i] = SHIFTED(i) / divisor[i];
        else
            for (int i = 0; i < STRIDE; i++) out[at + i] = SHIFTED(i);
    }
    for (int i = 0; at + i < count; i++) out[at + i] = SHIFTED(i) / divisor[i];
}

void scale(const uint8_t *restrict pixels, const float steps[3][3], float *restrict out,
           Py_ssize_t count, int streams) {
    scale_widely(pixels, steps, out, count, streams && CAN_STREAM(out));
}

/* (uint8 pixels, float32 a, b, c of 3 channels each, float32 out):
   out = (pixels / 255 * a - b) / c, where a is a power of two. */
PyObject *scale_pixels(PyObject *module, PyObject *arguments) {
    Py_buffer pixels, steps, out;
    if (!PyArg_ParseTuple(arguments, "y*y*w*", &pixels, &steps, &out)) return NULL;
    int fits = steps.len == 3 * 3 * 4 && out.len == 4 * pixels.len;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        scale(pixels.buf, steps.buf, out.buf, pixels.len, 0);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&pixels);
    PyBuffer_Release(&steps);
    PyBuffer_Release(&out);
    if (!fits) return PyErr_Format(PyExc_ValueError, "the sizes of the buffers do not match");
    Py_RETURN_NONE;
}

WIDEST_VECTORS
static void pack(const uint8_t *restrict from, int channels, uint8_t *restrict rgb, Py_ssize_t count) {
    if (channels == 1)
        for (Py_ssize_t i = 0; i < count; i++) rgb[3 * i] = rgb[3 * i + 1] = rgb[3 * i + 2] = from[i];
    if (channels == 4 && count) {
        /* Four bytes move as one word; the next pixel overwrites the spare one. */
#pragma GCC unroll 8
        for (Py_ssize_t i = 0; i < count - 1; i++) memcpy(rgb + 3 * i, from + 4 * i, 4);
        memcpy(rgb + 3 * (count - 1), from + 4 * (count - 1), 3);
    }
}

/* (uint8 grey or RGBX pixels, uint8 RGB out) */
PyObject *to_rgb(PyObject *module, PyObject *arguments) {
    Py_buffer from, rgb;
    if (!PyArg_ParseTuple(arguments, "y*w*", &from, &rgb)) return NULL;
    Py_ssize_t count = rgb.len / 3;
    int channels = from.len == count ? 1 : from.len == 4 * count ? 4 : 0;
    pack(from.buf, channels, rgb.buf, count);
    PyBuffer_Release(&from);
    PyBuffer_Release(&rgb);
    if (!channels) return PyErr_Format(PyExc_ValueError, "the sizes of the buffers do not match");
    Py_RETURN_NONE;
}

WIDEST_VECTORS
static void split(const uint8_t *restrict rgb, uint8_t *restrict red, uint8_t *restrict green,
                  uint8_t *restrict blue, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++) {
        red[i] = rgb[3 * i];
        green[i] = rgb[3 * i + 1];
        blue[i] = rgb[3 * i + 2];
    }
}

/* (uint8 RGB pixels, three uint8 planes out) */
PyObject *to_planes(PyObject *module, PyObject *arguments) {
    Py_buffer rgb, planes;
    if (!PyArg_ParseTuple(arguments, "y*w*", &rgb, &planes)) return NULL;
    Py_ssize_t count = rgb.len / 3;
    int fits = planes.len == rgb.len;
    uint8_t *red = planes.buf;
    if (fits) split(rgb.buf, red, red + count, red + 2 * count, count);
    PyBuffer_Release(&rgb);
    PyBuffer_Release(&planes);
    if (!fits) return PyErr_Format(PyExc_ValueError, "the sizes of the buffers do not match");
    Py_RETURN_NONE;
}

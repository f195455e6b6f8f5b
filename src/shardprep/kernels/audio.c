#include "kernels.h"

enum { STRIDE = 64 };

WIDEST_VECTORS
static void widen(const int16_t *restrict samples, Py_ssize_t count, float *restrict out,
                  Py_ssize_t room, float filler) {
    Py_ssize_t at = 0;
    for (; at + STRIDE <= count; at += STRIDE) {
        for (int line = 0; line < STRIDE; line += 16) PREPARE_TO_WRITE(out + at + line);
        for (int i = 0; i < STRIDE; i++) out[at + i] = samples[at + i] * (1.0f / 32768);
    }
    for (; at < count; at++) out[at] = samples[at] * (1.0f / 32768);
    for (; at + STRIDE <= room; at += STRIDE) {
        for (int line = 0; line < STRIDE; line += 16) PREPARE_TO_WRITE(out + at + line);
        for (int i = 0; i < STRIDE; i++) out[at + i] = filler;
    }
    for (; at < room; at++) out[at] = filler;
}

/* (int16 samples, float32 out, filler): out gets samples / 32768, and then the filler. */
PyObject *widen_audio(PyObject *module, PyObject *arguments) {
    Py_buffer samples, out;
    float filler;
    if (!PyArg_ParseTuple(arguments, "y*w*f", &samples, &out, &filler)) return NULL;
    int fits = samples.len / 2 <= out.len / 4;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        widen(samples.buf, samples.len / 2, out.buf, out.len / 4, filler);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&samples);
    PyBuffer_Release(&out);
    if (!fits) return PyErr_Format(PyExc_ValueError, "the samples do not fit the buffer");
    Py_RETURN_NONE;
}

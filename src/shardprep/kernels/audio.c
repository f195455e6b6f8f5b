#include "floats.h"

#define UNIT (1.0f / 32768)

WIDEST_VECTORS
static void widen_widely(const int16_t *restrict samples, float *restrict out, Py_ssize_t count,
                         int streams) {
    Py_ssize_t at = 0;
    for (; at < count && (uintptr_t)(out + at) % 64; at++) out[at] = samples[at] * UNIT;
    for (; at + 16 <= count; at += 16)
        PUT_LINE(out + at, EIGHT_AT(samples + at) * UNIT, EIGHT_AT(samples + at + 8) * UNIT, streams);
    for (; at < count; at++) out[at] = samples[at] * UNIT;
}

void widen(const int16_t *restrict samples, float *restrict out, Py_ssize_t count, int streams) {
    widen_widely(samples, out, count, streams);
}

void pad(float filler, float *out, Py_ssize_t count, int streams) {
    Floats eight = {filler, filler, filler, filler, filler, filler, filler, filler};
    Py_ssize_t at = 0;
    for (; at < count && (uintptr_t)(out + at) % 64; at++) out[at] = filler;
    for (; at + 16 <= count; at += 16) PUT_LINE(out + at, eight, eight, streams);
    for (; at < count; at++) out[at] = filler;
}

/* (int16 samples, float32 out, filler): out gets samples / 32768, and then the filler. */
PyObject *widen_audio(PyObject *module, PyObject *arguments) {
    Py_buffer samples, out;
    float filler;
    if (!PyArg_ParseTuple(arguments, "y*w*f", &samples, &out, &filler)) return NULL;
    int fits = samples.len / 2 <= out.len / 4;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        Py_ssize_t count = samples.len / 2;
        widen(samples.buf, out.buf, count, 0);
        pad(filler, (float *)out.buf + count, out.len / 4 - count, 0);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&samples);
    PyBuffer_Release(&out);
    if (!fits) return PyErr_Format(PyExc_ValueError, "the samples do not fit the buffer");
    Py_RETURN_NONE;
}

#include "kernels.h"

enum { STRIDE = 64 };

static inline void put(float *restrict out, const float *restrict made, int streams) {
    for (int i = 0; streams && i < STRIDE; i += 4) STREAM_FOUR(out + i, made + i);
    for (int line = 0; !streams && line < STRIDE; line += 16) PREPARE_TO_WRITE(out + line);
    if (!streams) memcpy(out, made, 4 * STRIDE);
}

WIDEST_VECTORS
static void widen_widely(const int16_t *restrict samples, Py_ssize_t count, float *restrict out,
                         Py_ssize_t room, float filler, int streams) {
    float made[STRIDE];
    Py_ssize_t at = 0;
    for (; at < count && (uintptr_t)(out + at) % 64; at++) out[at] = samples[at] * (1.0f / 32768);
    for (; at + STRIDE <= count; at += STRIDE) {
        for (int i = 0; i < STRIDE; i++) made[i] = samples[at + i] * (1.0f / 32768);
        put(out + at, made, streams);
    }
    for (; at < count; at++) out[at] = samples[at] * (1.0f / 32768);
    for (; at < room && (uintptr_t)(out + at) % 64; at++) out[at] = filler;
    for (int i = 0; i < STRIDE; i++) made[i] = filler;
    for (; at + STRIDE <= room; at += STRIDE) put(out + at, made, streams);
    for (; at < room; at++) out[at] = filler;
}

void widen(const int16_t *restrict samples, Py_ssize_t count, float *restrict out, Py_ssize_t room,
           float filler, int streams) {
    widen_widely(samples, count, out, room, filler, streams);
}

/* (int16 samples, float32 out, filler): out gets samples / 32768, and then the filler. */
PyObject *widen_audio(PyObject *module, PyObject *arguments) {
    Py_buffer samples, out;
    float filler;
    if (!PyArg_ParseTuple(arguments, "y*w*f", &samples, &out, &filler)) return NULL;
    int fits = samples.len / 2 <= out.len / 4;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        widen(samples.buf, samples.len / 2, out.buf, out.len / 4, filler, 0);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&samples);
    PyBuffer_Release(&out);
    if (!fits) return PyErr_Format(PyExc_ValueError, "the samples do not fit the buffer");
    Py_RETURN_NONE;
}

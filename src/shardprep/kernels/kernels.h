/* Every kernel checks the sizes of its buffers, and runs without the GIL where it can. */

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Asking early for the lines that will be written hides most of the memory's latency. */
#define PREPARE_TO_WRITE(address) __builtin_prefetch((const char *)(address) + 4096, 1)

/* The loader picks the version for this processor. Only glibc's can. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

/* Also quicker shifts and counts of bits. Not for floats, where fused products round otherwise. */
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
#define NEWEST_INSTRUCTIONS __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define NEWEST_INSTRUCTIONS WIDEST_VECTORS
#endif

/* A batch that no cache holds is written around the caches, which spares reading it first. */
enum { SMALLEST_STREAMED = 16 << 20 };
extern int streaming_pays;
#ifdef __SSE2__
#include <xmmintrin.h>
#define CAN_STREAM(address) ((uintptr_t)(address) % 16 == 0)
#define STREAM_FOUR(to, from) _mm_stream_ps(to, _mm_loadu_ps(from))
#define FINISH_STREAMING() _mm_sfence()
#else
#define CAN_STREAM(address) 0
#define STREAM_FOUR(to, from) memcpy(to, from, 16)
#define FINISH_STREAMING()
#endif

/* A byte over 255 to the last bit, at a fifth of a division's cost: 1/255 is 257/65536 plus
   1/255/65536, and the first product is exact. `unit` is a power of two that scales the result. */
static inline float over_255(float byte, float unit) {
    return byte * (unit * (257.0f / 65536)) + byte * (unit * (1.0f / 255 / 65536));
}

void fill_crc_tables(void);
void scale(const uint8_t *restrict pixels, const float steps[3][3], float *restrict out,
           Py_ssize_t count, int streams);
void widen(const int16_t *restrict samples, Py_ssize_t count, float *restrict out, Py_ssize_t room,
           float filler, int streams);

PyObject *set_streaming(PyObject *module, PyObject *flag);
PyObject *read_members(PyObject *module, PyObject *arguments);
PyObject *scale_pixels(PyObject *module, PyObject *arguments);
PyObject *to_rgb(PyObject *module, PyObject *arguments);
PyObject *to_planes(PyObject *module, PyObject *arguments);
PyObject *number_keys(PyObject *module, PyObject *arguments);
PyObject *cut_words(PyObject *module, PyObject *arguments);
PyObject *gather_ragged(PyObject *module, PyObject *arguments);
PyObject *pad_texts(PyObject *module, PyObject *arguments);
PyObject *widen_audio(PyObject *module, PyObject *arguments);
PyObject *decode_flac(PyObject *module, PyObject *arguments);
PyObject *crop_cells(PyObject *module, PyObject *arguments);
PyObject *unfilter_png(PyObject *module, PyObject *arguments);

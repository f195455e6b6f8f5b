/* A whole batch from files to memory in one call: read, check, and convert while in the cache. */

#include "kernels.h"
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

typedef uint64_t (*Checksum)(const void *, size_t);

typedef struct {
    uint64_t descriptor, offset, size, checksum;
    uint64_t start, stop; /* Its bytes of the batch. What it does not fill of them is padding. */
} Member;

enum { COPY, PIXELS, PLANES, AUDIO };

typedef struct {
    int kind;
    const float *numbers; /* The steps of scale_pixels, those of each plane, or the filler. */
    uint64_t plane;
} Conversion;

/* Once one read would wait for the disk, the disk is told of all the rest. */
static int fill(const Member *member, const Member *end, char *into, int *announced) {
    uint64_t filled = 0;
#if defined(RWF_NOWAIT) && defined(POSIX_FADV_WILLNEED)
    if (!*announced) {
        struct iovec whole = {into, member->size};
        ssize_t count = preadv2(member->descriptor, &whole, 1, member->offset, RWF_NOWAIT);
        filled = count > 0 ? count : 0;
        *announced = filled < member->size;
        for (const Member *next = member; *announced && next < end; next++)
            if (next->size) posix_fadvise(next->descriptor, next->offset, next->size, POSIX_FADV_WILLNEED);
    }
#endif
    while (filled < member->size) {
        ssize_t count =
            pread(member->descriptor, into + filled, member->size - filled, member->offset + filled);
        if (count <= 0) return 0;
        filled += count;
    }
    return 1;
}

static void convert(const Conversion *how, const char *stored, uint64_t size, float *out,
                    uint64_t room, int streams) {
    const float(*steps)[3][3] = (const void *)how->numbers;
    const uint8_t *pixels = (const uint8_t *)stored;
    if (how->kind == PIXELS) scale(pixels, steps[0], out, size, streams);
    for (uint64_t at = 0; how->kind == PLANES && at < size; at += how->plane)
        scale(pixels + at, steps[at / how->plane % 3], out + at, how->plane, streams);
    if (how->kind == AUDIO) widen((const int16_t *)stored, size / 2, out, room, *how->numbers, streams);
}

static int fits(const Member *member, const Conversion *how, uint64_t batch, uint64_t scratch) {
    if (member->start > member->stop || member->stop > batch) return 0;
    uint64_t room = member->stop - member->start;
    if (how->kind == COPY) return member->size <= room;
    if (member->size > scratch || member->start % 4) return 0;
    if (how->kind == PLANES && (!how->plane || member->size % how->plane)) return 0;
    return member->size <= room / (how->kind == AUDIO ? 2 : 4);
}

/* (address of XXH3_64bits, uint64 members, batch, scratch, kind, float32 numbers, plane): whether
   all were read and sound. It says no more, as the slow path finds out which was not, and why. */
PyObject *read_members(PyObject *module, PyObject *arguments) {
    unsigned long long address, plane;
    int kind;
    Py_buffer table, batch, scratch, numbers;
    if (!PyArg_ParseTuple(arguments, "Ky*w*w*iy*K", &address, &table, &batch, &scratch, &kind,
                          &numbers, &plane))
        return NULL;
    static const Py_ssize_t floats_needed[] = {[COPY] = 0, [PIXELS] = 9, [PLANES] = 27, [AUDIO] = 1};
    Conversion how = {kind, numbers.buf, plane};
    const Member *member = table.buf, *end = member + table.len / sizeof(Member);
    int sound = COPY <= kind && kind <= AUDIO && numbers.len == 4 * floats_needed[kind];
    int announced = 0, streams = streaming_pays && batch.len >= SMALLEST_STREAMED;
    Py_BEGIN_ALLOW_THREADS
    for (; sound && member < end; member++) {
        if (!(sound = fits(member, &how, batch.len, scratch.len))) break;
        char *out = (char *)batch.buf + member->start, *stored = kind == COPY ? out : scratch.buf;
        sound = fill(member, end, stored, &announced) &&
                ((Checksum)(uintptr_t)address)(stored, member->size) == member->checksum;
        if (sound && kind != COPY)
            convert(&how, stored, member->size, (float *)out, (member->stop - member->start) / 4, streams);
    }
    FINISH_STREAMING();
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&table);
    PyBuffer_Release(&batch);
    PyBuffer_Release(&scratch);
    PyBuffer_Release(&numbers);
    return PyBool_FromLong(sound);
}

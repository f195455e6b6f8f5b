#include "kernels.h"

#define COUNT(buffer, type) ((buffer).len / (Py_ssize_t)sizeof(type))

static const char MISMATCH[] = "the sizes of the buffers do not match";

/* Distinct byte strings, numbered as they arrive. Key n is keys[bounds[n]:bounds[n + 1]]. A slot
   is 0, or half of a key's hash above its number plus one. Python owns all three buffers. */
typedef struct {
    Py_buffer slots, bounds, keys;
    Py_ssize_t known;
} Table;

static inline uint64_t mix(uint64_t hash, uint64_t bytes) {
    hash = (hash ^ bytes) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 29;
}

static inline uint32_t hash_of(const char *key, Py_ssize_t size) {
    uint64_t hash = mix(0, size), bytes;
    for (; size >= 8; key += 8, size -= 8) {
        memcpy(&bytes, key, 8);
        hash = mix(hash, bytes);
    }
    for (bytes = 0; size; size--) bytes = bytes << 8 | (uint8_t)key[size - 1];
    return mix(mix(hash, bytes), 0) >> 32;
}

/* The slot that holds the key, or the empty one where it belongs. NULL if there is neither. */
static inline uint64_t *slot_of(const Table *table, const char *key, Py_ssize_t size, uint32_t hash) {
    uint64_t *slots = table->slots.buf, count = COUNT(table->slots, uint64_t);
    const int64_t *bounds = table->bounds.buf;
    for (uint64_t probe = 0; probe < count; probe++) {
        uint64_t *slot = slots + ((hash + probe) & (count - 1));
        if (!*slot) return slot;
        if (*slot >> 32 != hash) continue;
        int64_t number = (int64_t)(uint32_t)*slot - 1;
        if (number < 0 || number >= table->known) return NULL;
        int64_t start = bounds[number];
        if (start < 0 || start > table->keys.len - size) continue;
        if (bounds[number + 1] == start + size && !memcmp((char *)table->keys.buf + start, key, size))
            return slot;
    }
    return NULL;
}

/* The key's number, which is the next free one if the key is new. -1 if there is no room. */
static inline int64_t number_of(Table *table, const char *key, Py_ssize_t size) {
    uint32_t hash = hash_of(key, size);
    uint64_t *slot = slot_of(table, key, size, hash);
    if (!slot) return -1;
    if (!*slot) {
        int64_t *bounds = table->bounds.buf, start = bounds[table->known];
        if (table->known + 1 >= COUNT(table->bounds, int64_t) || table->known >= UINT32_MAX) return -1;
        if (start < 0 || start > table->keys.len - size) return -1;
        memmove((char *)table->keys.buf + start, key, size); /* A rebuild passes the keys themselves. */
        bounds[++table->known] = start + size;
        *slot = (uint64_t)hash << 32 | table->known;
    }
    return (uint32_t)*slot - 1;
}

static int is_whole(const Table *table) {
    return table->known >= 0 && table->known < COUNT(table->bounds, int64_t);
}

static void release(Table *table) {
    PyBuffer_Release(&table->slots);
    PyBuffer_Release(&table->bounds);
    PyBuffer_Release(&table->keys);
}

static int number_all(Table *table, const Py_buffer *data, const Py_buffer *ends, int by_word,
                      Py_buffer *numbers, Py_buffer *totals) {
    if (!is_whole(table) || totals->len != ends->len) return 0;
    const char *text = data->buf;
    int64_t at = 0, total = 0;
    for (Py_ssize_t i = 0; i < COUNT(*ends, int64_t); i++) {
        int64_t end = ((const int64_t *)ends->buf)[i];
        if (end < at || end > data->len) return 0;
        do {
            const char *space = by_word ? memchr(text + at, ' ', end - at) : NULL;
            int64_t stop = space ? space - text : end;
            if (stop > at || !by_word) {
                int64_t number = number_of(table, text + at, stop - at);
                if (number < 0 || total >= COUNT(*numbers, int64_t)) return 0;
                ((int64_t *)numbers->buf)[total++] = number;
            }
            at = stop + (space != NULL);
        } while (at < end);
        ((int64_t *)totals->buf)[i] = total;
    }
    return 1;
}

/* (table, texts end to end, int64 ends, by_word, int64 numbers out, int64 totals out) -> known
   Numbers each text, or each word of it. totals[i] counts the numbers up to the end of text i. */
PyObject *number_keys(PyObject *module, PyObject *arguments) {
    Table table;
    Py_buffer data, ends, numbers, totals;
    int by_word, fits;
    if (!PyArg_ParseTuple(arguments, "w*w*w*ny*y*pw*w*", &table.slots, &table.bounds, &table.keys,
                          &table.known, &data, &ends, &by_word, &numbers, &totals))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    fits = number_all(&table, &data, &ends, by_word, &numbers, &totals);
    Py_END_ALLOW_THREADS
    release(&table);
    PyBuffer_Release(&data);
    PyBuffer_Release(&ends);
    PyBuffer_Release(&numbers);
    PyBuffer_Release(&totals);
    return fits ? PyLong_FromSsize_t(table.known) : PyErr_Format(PyExc_ValueError, MISMATCH);
}

enum { LONGEST_RUN = 100 };

static inline int is_alphanumeric(uint8_t c) { return (uint8_t)((c | 32) - 'a') < 26 || (uint8_t)(c - '0') < 10; }

/* Cuts a word as BERT does: around punctuation, then each run into the longest known pieces from
   the left. Gives their count, which is at most `size`, or -1 to leave the word to the library. */
static int64_t cut(const Table *vocabulary, const uint8_t *spelling, const uint8_t *word, int64_t size,
                   int64_t *numbers) {
    char padded[2 + LONGEST_RUN], *run = padded + 2;
    int64_t count = 0;
    for (int64_t at = 0; at < size;) {
        int length = 0;
        do {
            if (length == LONGEST_RUN || !spelling[word[at]]) return -1;
            run[length++] = spelling[word[at++]];
        } while (at < size && is_alphanumeric(word[at - 1]) && is_alphanumeric(word[at]));
        for (int start = 0, stop; start < length; start = stop) {
            char *piece = start ? memcpy(run + start - 2, "##", 2) : run;
            for (stop = length;; stop--) {
                if (stop == start) return -1;
                Py_ssize_t bytes = run + stop - piece;
                uint64_t *slot = slot_of(vocabulary, piece, bytes, hash_of(piece, bytes));
                if (slot && *slot) {
                    numbers[count++] = (uint32_t)*slot - 1;
                    break;
                }
            }
        }
    }
    return count;
}

/* (table of pieces, 256 normalized bytes with 0 for "leave it", words end to end, int64 ends,
   int64 numbers out, int64 counts out) -> how many numbers. A word that is left counts -1. */
PyObject *cut_words(PyObject *module, PyObject *arguments) {
    Table table;
    Py_buffer spelling, data, ends, numbers, counts;
    if (!PyArg_ParseTuple(arguments, "y*y*y*ny*y*y*w*w*", &table.slots, &table.bounds, &table.keys,
                          &table.known, &spelling, &data, &ends, &numbers, &counts))
        return NULL;
    int fits = is_whole(&table) && spelling.len == 256 && counts.len == ends.len &&
               COUNT(numbers, int64_t) >= data.len;
    int64_t at = 0, total = 0;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; fits && i < COUNT(ends, int64_t); i++) {
        int64_t end = ((const int64_t *)ends.buf)[i];
        if (!(fits = end >= at && end <= data.len)) break;
        int64_t count = cut(&table, spelling.buf, (const uint8_t *)data.buf + at, end - at,
                            (int64_t *)numbers.buf + total);
        ((int64_t *)counts.buf)[i] = count;
        if (count > 0) total += count;
        at = end;
    }
    Py_END_ALLOW_THREADS
    release(&table);
    PyBuffer_Release(&spelling);
    PyBuffer_Release(&data);
    PyBuffer_Release(&ends);
    PyBuffer_Release(&numbers);
    PyBuffer_Release(&counts);
    return fits ? PyLong_FromLongLong(total) : PyErr_Format(PyExc_ValueError, MISMATCH);
}

static int gather(const Py_buffer *values, Py_ssize_t width, const Py_buffer *starts,
                  const Py_buffer *lengths, Py_buffer *out) {
    if (width < 1 || starts->len != lengths->len) return 0;
    int64_t count = values->len / width, room = out->len / width;
    const char *values_end = (const char *)values->buf + values->len;
    char *to = out->buf;
    for (Py_ssize_t i = 0; i < COUNT(*starts, int64_t); i++) {
        int64_t start = ((const int64_t *)starts->buf)[i], length = ((const int64_t *)lengths->buf)[i];
        if (start < 0 || length < 0 || length > count || start > count - length || length > room) return 0;
        const char *from = (const char *)values->buf + start * width;
        /* A short piece moves as one vector; the next piece overwrites the excess. */
        if (length * width <= 16 && room * width >= 16 && values_end - from >= 16)
            memmove(to, from, 16);
        else
            memmove(to, from, length * width);
        to += length * width;
        room -= length;
    }
    return room == 0;
}

/* (values, bytes per value, int64 starts, int64 lengths, out) */
PyObject *gather_ragged(PyObject *module, PyObject *arguments) {
    Py_buffer values, starts, lengths, out;
    Py_ssize_t width;
    int fits;
    if (!PyArg_ParseTuple(arguments, "y*ny*y*w*", &values, &width, &starts, &lengths, &out)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    fits = gather(&values, width, &starts, &lengths, &out);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&values);
    PyBuffer_Release(&starts);
    PyBuffer_Release(&lengths);
    PyBuffer_Release(&out);
    if (!fits) return PyErr_Format(PyExc_ValueError, "a piece lies outside the values");
    Py_RETURN_NONE;
}

#include "flac_frames.h"

enum { SURE_BITS = 57 }; /* A word that is read at a byte's edge holds so many after any bit. */

static uint16_t crc_tables[8][256];

void fill_crc_tables(void) {
    for (int byte = 0; byte < 256; byte++) {
        uint16_t crc = byte << 8;
        for (int table = 0; table < 8; table++) {
            for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc >> 15 ? 0x8005 : 0);
            crc_tables[table][byte] = crc;
        }
    }
}

static uint16_t crc16(const uint8_t *from, const uint8_t *end) {
    uint16_t crc = 0;
    for (; end - from >= 8; from += 8) {
        uint16_t rest = 0;
        for (int i = 2; i < 8; i++) rest ^= crc_tables[7 - i][from[i]];
        crc = rest ^ crc_tables[7][from[0] ^ crc >> 8] ^ crc_tables[6][from[1] ^ (crc & 255)];
    }
    for (; from < end; from++) crc = crc << 8 ^ crc_tables[0][*from ^ crc >> 8];
    return crc;
}

static uint8_t crc8(const uint8_t *from, const uint8_t *end) {
    uint8_t crc = 0;
    for (; from < end; from++) {
        crc ^= *from;
        for (int bit = 0; bit < 8; bit++) crc = crc << 1 ^ (crc >> 7 ? 7 : 0);
    }
    return crc;
}

/* The bits from `at` on, at the top of a word. Beyond the end they are zeros. */
static inline uint64_t peek(const Stream *stream, uint64_t at) {
    uint64_t word = 0, byte = at / 8;
    if (__builtin_expect(byte + 8 <= stream->size, 1)) memcpy(&word, stream->bytes + byte, 8);
    else if (byte < stream->size) memcpy(&word, stream->bytes + byte, stream->size - byte);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word << at % 8;
}

static inline int overran(const Stream *stream) { return stream->at > 8 * stream->size; }

static inline uint32_t take(Stream *stream, int bits) {
    uint64_t word = peek(stream, stream->at);
    stream->at += bits;
    return word >> 1 >> (63 - bits);
}

static inline int32_t take_signed(Stream *stream, int bits) {
    return bits ? (int32_t)(take(stream, bits) << (32 - bits)) >> (32 - bits) : 0;
}

/* The zeros before the next one. A longer run than any encoder writes ends the stream. */
static inline uint32_t take_unary(Stream *stream) {
    for (uint32_t zeros = 0; zeros < 1 << 17; zeros += 32, stream->at += 32) {
        uint32_t word = peek(stream, stream->at) >> 32;
        if (!word) continue;
        stream->at += __builtin_clz(word) + 1;
        return zeros + __builtin_clz(word);
    }
    stream->at = 8 * stream->size + 1;
    return 0;
}

static inline int32_t unfold(uint32_t folded) { return folded >> 1 ^ -(folded & 1); }

NEWEST_INSTRUCTIONS
static int take_rice(Stream *shared, int parameter, int32_t *out, int count) {
    Stream stream = *shared; /* A copy stays in registers. */
    for (int done = 0; done < count && !overran(&stream); done++) {
        /* Each code waits for the length of the one before, so four share one read of memory. */
        for (; parameter < 12 && done + 4 < count; done += 4) {
            uint64_t word = peek(&stream, stream.at) | 1, used = 0;
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++) {
                uint32_t zeros = __builtin_clzll(word), length = zeros + 1 + parameter;
                uint32_t code = word >> (-length & 63);
                out[(done + i) * LANES] = unfold(code + ((zeros - 1) << parameter));
                word = word << (length & 63) | 1;
                used += length;
            }
            if (used > SURE_BITS) break;
            stream.at += used;
        }
        uint64_t high = (uint64_t)take_unary(&stream) << parameter;
        if (high >> 32) return 0;
        out[done * LANES] = unfold(high | take(&stream, parameter));
    }
    shared->at = stream.at;
    return !overran(shared);
}

static int take_residuals(Stream *stream, int32_t *values, int size, int order) {
    int method = take(stream, 2), partitions = 1 << take(stream, 4), each = size / partitions;
    if (method > 1 || size % partitions || each < order) return 0;
    for (int start = order, stop = each; stop <= size; start = stop, stop += each) {
        int parameter = take(stream, 4 + method);
        if (parameter != (16 << method) - 1) {
            if (!take_rice(stream, parameter, values + start * LANES, stop - start)) return 0;
            continue;
        }
        for (int i = start, bits = take(stream, 5); i < stop; i++)
            values[i * LANES] = take_signed(stream, bits);
    }
    return 1;
}

static int take_subframe(Stream *stream, Group *group, int lane, int size, int bits) {
    enum { CONSTANT, VERBATIM, FIXED = 8, LINEAR = 32 };
    static const int8_t fixed_taps[5][4] = {{0}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};
    int32_t *values = (int32_t *)group->values + lane;
    int kind = take(stream, 7), wasted = take(stream, 1) ? take_unary(stream) + 1 : 0;
    int order = kind >= LINEAR ? kind - LINEAR + 1 : kind >= FIXED ? kind - FIXED : 0;
    int known = kind <= VERBATIM || (FIXED <= kind && kind <= FIXED + 4) || kind / LINEAR == 1;
    if (!known || wasted >= bits || order >= size) return 0;
    group->bits[lane] = bits -= wasted;
    group->wasted[lane] = wasted;
    group->order[lane] = order;
    if (kind <= VERBATIM) {
        for (int i = 0; i < size; i++)
            values[i * LANES] = i && kind == CONSTANT ? values[0] : take_signed(stream, bits);
        return 1;
    }
    for (int i = 0; i < order; i++) values[i * LANES] = take_signed(stream, bits);
    int precision = kind >= LINEAR ? take(stream, 4) + 1 : 0;
    if (precision) group->shift[lane] = take_signed(stream, 5);
    if (precision > 15 || group->shift[lane] < 0) return 0;
    for (int i = 0; i < order; i++)
        group->taps[i][lane] = precision ? take_signed(stream, precision) : fixed_taps[order][i];
    return take_residuals(stream, values, size, order);
}

/* It is coded as UTF-8 would code a character. */
static int64_t take_frame_number(Stream *stream) {
    int first = take(stream, 8), ones = __builtin_clz(~((uint32_t)first << 24));
    if (ones == 1 || ones == 8) return -1;
    int64_t number = first & 127 >> ones;
    for (int i = 1; i < ones; i++) {
        if (take(stream, 2) != 2) return -1;
        number = number << 6 | take(stream, 6);
    }
    return number;
}

/* The frame's count of samples, or 0 if it is not the next one of this 16-bit stream. */
static int take_header(Stream *stream, int *layout) {
    const uint8_t *start = stream->bytes + stream->at / 8;
    if (take(stream, 15) != 0x7FFC) return 0;
    uint64_t expected = take(stream, 1) ? stream->samples : stream->frames;
    int code = take(stream, 4), rate = take(stream, 4);
    *layout = take(stream, 4);
    int depth = take(stream, 4), channels = *layout < LEFT_SIDE ? *layout + 1 : 2;
    if (!code || rate == 15 || *layout > MID_SIDE || channels != stream->channels) return 0;
    if ((depth != 0 && depth != 8) || take_frame_number(stream) != (int64_t)expected) return 0;
    int size = code == 1 ? 192 : code < 6 ? 144 << code : 1 << code;
    if (code == 6 || code == 7) size = take(stream, code == 6 ? 8 : 16) + 1;
    static const int RATES[] = {0, 88200, 176400, 192000, 8000, 16000, 22050, 24000, 32000, 44100, 48000, 96000};
    int hertz = rate < 12 ? RATES[rate] : (int)take(stream, rate == 12 ? 8 : 16);
    hertz *= rate == 12 ? 1000 : rate == 14 ? 10 : 1;
    if (!stream->rate) stream->rate = hertz;
    if (hertz && hertz != stream->rate) return 0;
    stream->at += 8;
    return overran(stream) || crc8(start, stream->bytes + stream->at / 8) ? 0 : size;
}

/* Whether the next frame is sound. Its channels go to the lanes from `lane` on. */
int parse_frame(Stream *stream, Group *group, int lane) {
    const uint8_t *start = stream->bytes + stream->at / 8;
    int layout, size = take_header(stream, &layout);
    if (!size || size > stream->largest_block) return 0;
    for (int channel = 0; channel < stream->channels; channel++) {
        int is_side = layout >= LEFT_SIDE && channel == (layout != SIDE_RIGHT);
        if (!take_subframe(stream, group, lane + channel, size, 16 + is_side)) return 0;
        group->size[lane + channel] = size;
    }
    group->layout[lane] = layout;
    stream->frames++;
    stream->samples += size;
    if (take(stream, -stream->at % 8)) return 0;
    stream->at += 16;
    return !overran(stream) && !crc16(start, stream->bytes + stream->at / 8);
}

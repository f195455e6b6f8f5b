"""FLAC files with every choice that the format allows, most of which libFLAC never makes."""

import numpy as np

FIXED_TAPS = [[], [1], [2, -1], [3, -3, 1], [4, -6, 4, -1]]


def bits(value, width):
    return format(int(value) & (1 << width) - 1, f"0{width}b") if width else ""


def packed(text):
    text += "0" * (-len(text) % 8)
    return int(text, 2).to_bytes(len(text) // 8, "big")


def sealed(data, width, polynomial):
    crc = 0
    for byte in data:
        crc ^= byte << width - 8
        for _ in range(8):
            crc = crc << 1 ^ (1 << width | polynomial if crc >> width - 1 else 0)
    return data + crc.to_bytes(width // 8, "big")


def partition(rng, residuals, method):
    folded = [2 * each if each >= 0 else -2 * each - 1 for each in residuals]
    width = max(folded, default=0).bit_length()
    parameter = max(0, width - int(rng.integers(8)))
    if rng.random() < 0.2 or parameter >= (16 << method) - 1:
        return "1" * (4 + method) + bits(width, 5) + "".join(bits(r, width) for r in residuals)
    codes = ("0" * (each >> parameter) + "1" + bits(each, parameter) for each in folded)
    return bits(parameter, 4 + method) + "".join(codes)


def subframe(rng, samples, depth):
    wasted = 3 if not (samples % 8).any() and rng.random() < 0.8 else 0
    samples, depth = samples >> wasted, depth - wasted
    flag, size = "1001" if wasted else "0", len(samples)
    if len(set(samples)) == 1 and rng.random() < 0.8:
        return bits(0, 7) + flag + bits(samples[0], depth)
    if size < 33 or rng.random() < 0.1:
        return bits(1, 7) + flag + "".join(bits(each, depth) for each in samples)
    if rng.random() < 0.4:
        taps = FIXED_TAPS[rng.integers(5)]
        kind, shift, predictor = 8 + len(taps), 0, ""
    else:
        precision = int(rng.integers(1, 16))
        shift, most = min(15, precision + int(rng.integers(3))), 1 << precision - 1
        taps = rng.integers(-most, most, rng.choice([1, 8, 9, 12, 13, 32])) // 4
        kind, predictor = 31 + len(taps), bits(precision - 1, 4) + bits(shift, 5)
        predictor += "".join(bits(tap, precision) for tap in taps)
    order, method = len(taps), int(rng.integers(2))
    residuals = (samples - (np.convolve(samples, [0, *taps])[:size] >> shift)).tolist()
    halvings = rng.choice([n for n in range(4) if size % 2**n == 0 and size >> n >= order])
    each = size >> halvings
    parts = (residuals[max(order, start) : start + each] for start in range(0, size, each))
    head = bits(kind, 7) + flag + "".join(bits(sample, depth) for sample in samples[:order])
    coding = bits(method, 2) + bits(halvings, 4)
    return head + predictor + coding + "".join(partition(rng, part, method) for part in parts)


def frame(rng, block, number, by_sample):
    layout, channels = block.shape[1] - 1, [(each, 16) for each in block.T]
    if block.shape[1] == 2:
        left, right = channels
        side, mid = (left[0] - right[0], 17), (left[0] + right[0] >> 1, 16)
        layout = int(rng.choice([1, 8, 9, 10]))
        channels = {1: channels, 8: [left, side], 9: [side, right], 10: [mid, side]}[layout]
    size = len(block)
    code = {192: 1, 576: 2, 256: 8}.get(size, 6 if size < 256 else 7)
    rate, rate_bits = [(0, ""), (5, ""), (12, bits(16, 8)), (14, bits(1600, 16))][rng.integers(4)]
    depth = bits(rng.choice([0, 8]), 4)
    head = packed(bits(0xFFF8 + by_sample, 16) + bits(code, 4) + bits(rate, 4))
    head += packed(bits(layout, 4) + depth) + chr(number).encode()
    if extras := bits(size - 1, {6: 8, 7: 16}.get(code, 0)) + rate_bits:
        head += packed(extras)
    body = packed("".join(subframe(rng, *channel) for channel in channels))
    return sealed(sealed(head, 8, 7) + body, 16, 0x8005)


def draw_block(rng, size, channels):
    most = int(rng.choice([1, 40, 3000, 32768]))
    block = rng.integers(-most, most, (1 if rng.random() < 0.1 else size, channels))
    return np.broadcast_to(block & ~7 if rng.random() < 0.2 else block, (size, channels))


def draw_file(rng):
    """Its bytes, and its samples."""
    channels, by_sample = int(rng.integers(1, 3)), bool(rng.integers(2))
    sizes = rng.choice([40, 192, 256, 264, 576], rng.integers(1, 12)).tolist()
    sizes = sizes if by_sample else [sizes[0]] * len(sizes)
    blocks = [draw_block(rng, size, channels) for size in [*sizes, rng.integers(1, 40)]]
    numbers = np.cumsum([0, *sizes]) if by_sample else range(len(blocks))
    samples = np.concatenate(blocks).astype(np.int16)
    info = bits(16 if by_sample else sizes[0], 16) + bits(max(sizes), 16) + bits(0, 48)
    info += bits(16000, 20) + bits(channels - 1, 3) + bits(15, 5) + bits(len(samples), 36)
    head = b"fLaC\0\0\0\x22" + packed(info) + bytes(16) + b"\x81\0\0\x40" + bytes(64)
    frames = (frame(rng, *pair, by_sample) for pair in zip(blocks, numbers, strict=True))
    return head + b"".join(frames), samples.squeeze()

// Each work item counts its points that fall inside the unit circle.
// powerbench/backends/pi_numpy.py is the same arithmetic, rounding for rounding.

// SplitMix64 of (seed, item). The state is nonzero, and its carry is below the multiplier.
HELPER u64 first_state(u64 seed, u64 item) {
    u64 z = seed + (item + 1) * U64(0x9E3779B97F4A7C15);
    z = (z ^ (z >> 30)) * U64(0xBF58476D1CE4E5B9);
    z = (z ^ (z >> 27)) * U64(0x94D049BB133111EB);
    return ((z ^ (z >> 31)) >> 1) | 1;
}

// A 64-bit multiply-with-carry step.
HELPER u64 advance(u64 state) {
    return (u64)(u32)state * 4294883355U + (state >> 32);
}

// The midpoint of one of 2^23 equal parts of (0, 1). The subtraction is exact.
HELPER float coordinate(u64 state) {
    u32 bits = (u32)state ^ (u32)(state >> 32);
    return FLOAT_FROM_BITS(0x3F800000U | (bits >> 9)) - FLOAT_FROM_BITS(0x3F7FFFFFU);
}

// The first `extra` items draw one point more than `each`.
KERNEL void pi(GLOBAL u32 *inside, u64 seed, u32 each, u32 extra) {
    u32 item = GROUP * GROUP_SIZE + ITEM;
    u32 points = each + (item < extra ? 1 : 0);
    u64 state = first_state(seed, item);
    u32 count = 0;
    for (u32 i = 0; i < points; i++) {
        state = advance(state);
        float x = coordinate(state);
        state = advance(state);
        float y = coordinate(state);
        count += FMA(y, y, x * x) < 1.0f ? 1 : 0;
    }
    inside[item] = count;
}

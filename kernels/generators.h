// Random 32-bit words. GENERATOR_* chooses one: it has WORDS words of state, and `draw` gives its next four.
// powerbench/backends/generators.py has the same in NumPy, and says where each was published.
HELPER u32 mwc(u32 *z, u32 *w) {
    *z = 36969 * (*z & 65535) + (*z >> 16);
    *w = 18000 * (*w & 65535) + (*w >> 16);
    return (*z << 16) + *w;
}

HELPER u32 shr3(u32 *x) {
    *x ^= *x << 17;
    *x ^= *x >> 13;
    return *x ^= *x << 5;
}

HELPER u32 cong(u32 *x) { return *x = 69069 * *x + 1234567; }

HELPER u32 mwc64x(u32 *x, u32 *carry) {
    u32 word = *x ^ *carry;
    u64 next = (u64)*x * 4294883355U + *carry;
    *x = (u32)next;
    *carry = (u32)(next >> 32);
    return word;
}

#if defined(GENERATOR_MWC64X)
#define WORDS 2
#define NEXT(s) mwc64x(s, s + 1)
#elif defined(GENERATOR_MWC)
#define WORDS 2
#define NEXT(s) mwc(s, s + 1)
#elif defined(GENERATOR_SHR3)
#define WORDS 1
#define NEXT(s) shr3(s)
#elif defined(GENERATOR_CONG)
#define WORDS 1
#define NEXT(s) cong(s)
#elif defined(GENERATOR_KISS)
#define WORDS 4
#define NEXT(s) ((mwc(s, s + 1) ^ cong(s + 2)) + shr3(s + 3))
#endif

#ifdef GENERATOR_PHILOX
// The state is a 64-bit counter and a 64-bit key.
#define WORDS 4
HELPER void draw(u32 *state, u32 *words) {
    u32 a = state[0], b = state[1], c = 0, d = 0;
    UNROLL for (u32 turn = 0; turn < 10; turn++) {
        u64 first = (u64)a * 0xD2511F53U, second = (u64)c * 0xCD9E8D57U;
        a = (u32)(second >> 32) ^ b ^ (state[2] + turn * 0x9E3779B9U);
        c = (u32)(first >> 32) ^ d ^ (state[3] + turn * 0xBB67AE85U);
        b = (u32)second;
        d = (u32)first;
    }
    words[0] = a, words[1] = b, words[2] = c, words[3] = d;
    state[1] += ++state[0] == 0;
}
#else
HELPER void draw(u32 *state, u32 *words) {
    UNROLL for (u32 i = 0; i < 4; i++) words[i] = NEXT(state);
}
#endif

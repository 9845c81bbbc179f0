// c[m][n] = sum over k of a[m][k] * b[n][k], without tensor cores. INPUT_* and SUM_* choose the types.
//
// A group of 256 items makes 128 x 128 tiles of c, and each item keeps 8 x 8 sums in registers. While the group
// multiplies one slice of a and b out of shared memory, it fetches the next. The grid may have any number of groups.
#define TILE 128
#define ITEMS 256
#define DEPTH 8
#define FETCHES (TILE * DEPTH / ITEMS)

#if defined(INPUT_INT8)
// An input is four int8 that follow each other along k, and k counts such fours.
typedef int input;
typedef int sum;
typedef int4 sum4;
#define READ(array, at) ((array)[at])
HELPER int MULTIPLY_ADD(int x, int y, int z) {
#if CAPABILITY >= 61
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(z) : "r"(x), "r"(y));
#else
    UNROLL for (int bit = 0; bit < 32; bit += 8) z += (signed char)(x >> bit) * (signed char)(y >> bit);
#endif
    return z;
}
#elif defined(SUM_FP16)
typedef unsigned short input;
typedef unsigned short sum;
typedef ushort4 sum4;
#define READ(array, at) ((array)[at])
#define MULTIPLY_ADD HALF_FMA
#else
typedef float sum;
typedef float4 sum4;
#define MULTIPLY_ADD FMA
#ifdef INPUT_FP16
typedef unsigned short input;
#define READ READ_HALF
#else
typedef float input;
#define READ(array, at) ((array)[at])
#endif
#endif

// Rows past the edge repeat the last one, and their sums are never stored.
#define FETCH(depth)                                                  \
    UNROLL for (u32 i = 0; i < FETCHES; i++) {                        \
        bool inside = (depth) + lane < k;                             \
        a_next[i] = inside ? READ(a, a_row[i] + (depth)) : (sum)0;    \
        b_next[i] = inside ? READ(b, b_row[i] + (depth)) : (sum)0;    \
    }

KERNEL GROUPS_OF(ITEMS, 2) void gemm(GLOBAL sum *c, GLOBAL const input *a, GLOBAL const input *b, u32 m, u32 n, u32 k) {
    // The extra four columns spread a fetch over all of shared memory's banks.
    SHARED sum4 a_slices[2][DEPTH][TILE / 4 + 1];
    SHARED sum4 b_slices[2][DEPTH][TILE / 4 + 1];
    u32 lane = ITEM % DEPTH, row = ITEM / DEPTH;
    // Each 32 items cover 4 x 8 places, which takes the fewest distinct reads of shared memory.
    u32 y = ITEM / 64 * 4 + ITEM / 8 % 4, x = ITEM / 32 % 2 * 8 + ITEM % 8;
    u32 tiles_across = (n + TILE - 1) / TILE, tiles = (m + TILE - 1) / TILE * tiles_across;

    for (u32 tile = GROUP; tile < tiles; tile += GROUPS) {
        u32 top = tile / tiles_across * TILE, left = tile % tiles_across * TILE;
        u32 a_row[FETCHES], b_row[FETCHES];
        sum a_next[FETCHES], b_next[FETCHES], sums[8][8];
        UNROLL for (u32 i = 0; i < FETCHES; i++) {
            a_row[i] = min(top + row + i * (ITEMS / DEPTH), m - 1) * k + lane;
            b_row[i] = min(left + row + i * (ITEMS / DEPTH), n - 1) * k + lane;
        }
        UNROLL for (u32 i = 0; i < 64; i++) sums[i / 8][i % 8] = 0;
        FETCH(0)

        for (u32 depth = 0, side = 0; depth < k; depth += DEPTH, side ^= 1) {
            UNROLL for (u32 i = 0; i < FETCHES; i++) {
                ((IN_SHARED sum *)a_slices[side][lane])[row + i * (ITEMS / DEPTH)] = a_next[i];
                ((IN_SHARED sum *)b_slices[side][lane])[row + i * (ITEMS / DEPTH)] = b_next[i];
            }
            BARRIER();
            FETCH(depth + DEPTH)
            UNROLL for (u32 step = 0; step < DEPTH; step++) {
                sum4 a0 = a_slices[side][step][y], a1 = a_slices[side][step][y + 16];
                sum4 b0 = b_slices[side][step][x], b1 = b_slices[side][step][x + 16];
                sum as[8] = {a0.x, a0.y, a0.z, a0.w, a1.x, a1.y, a1.z, a1.w};
                sum bs[8] = {b0.x, b0.y, b0.z, b0.w, b1.x, b1.y, b1.z, b1.w};
                UNROLL for (u32 i = 0; i < 64; i++) {
                    sums[i / 8][i % 8] = MULTIPLY_ADD(as[i / 8], bs[i % 8], sums[i / 8][i % 8]);
                }
            }
        }

        UNROLL for (u32 i = 0; i < 64; i++) {
            u32 down = top + i / 32 * 64 + y * 4 + i / 8 % 4, across = left + i % 8 / 4 * 64 + x * 4 + i % 4;
            if (down < m && across < n) c[down * n + across] = sums[i / 8][i % 8];
        }
        BARRIER();
    }
}

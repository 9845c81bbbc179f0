// c[m][n] = sum over k of a[m][k] * b[n][k], without tensor cores. INPUT_* and SUM_* choose the types.
// Each side is a multiple of four, so four inputs are fetched at once and four sums are stored at once.
//
// A group of 256 items makes 128 x 128 tiles of c, and each item keeps 8 x 8 sums in registers. While the group
// multiplies one slice of a and b out of shared memory, it fetches the next. The grid may have any number of groups.
// A change in this kernel's speed or power needs a new TILED_REVISION, in powerbench/workloads/gemm/engines.py.
#define TILE 128
#define ITEMS 256
// The deeper slices need 34 KiB of shared memory, and OpenCL promises only 32.
#if CAPABILITY
#define DEPTH 16
#else
#define DEPTH 8
#endif
#define ITEMS_A_ROW (DEPTH / 4)
#define ROWS_A_FETCH (ITEMS / ITEMS_A_ROW)
#define FETCHES (TILE / ROWS_A_FETCH)

#if defined(INPUT_INT8)
// An input is four int8 that follow each other along k, and k counts such fours.
typedef int4 input4;
typedef int sum;
typedef int4 sum4;
#define AS_SUM(input) (input)
HELPER int MULTIPLY_ADD(int x, int y, int z) {
#if CAPABILITY >= 61
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(z) : "r"(x), "r"(y));
#else
    UNROLL for (int bit = 0; bit < 32; bit += 8) z += (signed char)(x >> bit) * (signed char)(y >> bit);
#endif
    return z;
}
#elif defined(SUM_FP16)
typedef ushort4 input4;
typedef unsigned short sum;
typedef ushort4 sum4;
#define AS_SUM(input) (input)
#define MULTIPLY_ADD HALF_FMA
#else
typedef float sum;
typedef float4 sum4;
#define MULTIPLY_ADD FMA
#ifdef INPUT_FP16
typedef ushort4 input4;
#define AS_SUM FLOAT_OF_HALF
#else
typedef float4 input4;
#define AS_SUM(input) (input)
#endif
#endif

// A slice holds a row of the tile's inputs for each step along k. The extra column spreads stores over the banks.
typedef sum4 slice[DEPTH][TILE / 4 + 1];

// Stores four inputs that follow each other along k, from one step of a slice on.
HELPER void store(IN_SHARED slice *to, u32 step, u32 row, input4 inputs) {
    ((IN_SHARED sum *)(*to)[step])[row] = AS_SUM(inputs.x);
    ((IN_SHARED sum *)(*to)[step + 1])[row] = AS_SUM(inputs.y);
    ((IN_SHARED sum *)(*to)[step + 2])[row] = AS_SUM(inputs.z);
    ((IN_SHARED sum *)(*to)[step + 3])[row] = AS_SUM(inputs.w);
}

// Loads the eight factors that an item needs of one step: four from each half of the tile.
HELPER void load(sum *factors, IN_SHARED slice *from, u32 step, u32 place) {
    sum4 low = (*from)[step][place], high = (*from)[step][place + TILE / 8];
    factors[0] = low.x, factors[1] = low.y, factors[2] = low.z, factors[3] = low.w;
    factors[4] = high.x, factors[5] = high.y, factors[6] = high.z, factors[7] = high.w;
}

#define STORE_FETCHED(side)                                                       \
    UNROLL for (u32 i = 0; i < FETCHES; i++) {                                    \
        store(a_slices + (side), 4 * lane, row + i * ROWS_A_FETCH, a_fetched[i]); \
        store(b_slices + (side), 4 * lane, row + i * ROWS_A_FETCH, b_fetched[i]); \
    }                                                                             \
    BARRIER()

KERNEL GROUPS_OF(ITEMS, 2) void gemm(
    GLOBAL sum4 *c, GLOBAL const input4 *a, GLOBAL const input4 *b, u32 m, u32 n, u32 k
) {
    SHARED slice a_slices[2], b_slices[2];
    u32 lane = ITEM % ITEMS_A_ROW, row = ITEM / ITEMS_A_ROW;
    // Each 32 items cover 4 x 8 places, which takes the fewest distinct reads of shared memory.
    u32 y = ITEM / 64 * 4 + ITEM / 8 % 4, x = ITEM / 32 % 2 * 8 + ITEM % 8;
    u32 tiles_across = (n + TILE - 1) / TILE, tiles = (m + TILE - 1) / TILE * tiles_across;
    // The first slice begins with zeros, so that all the others are whole and need no test.
    u32 zero_lanes = -k % DEPTH / 4;

    for (u32 tile = GROUP; tile < tiles; tile += GROUPS) {
        u32 top = tile / tiles_across * TILE, left = tile % tiles_across * TILE;
        u32 a_at[FETCHES], b_at[FETCHES];
        input4 a_fetched[FETCHES], b_fetched[FETCHES], zeros = {0, 0, 0, 0};
        sum sums[8][8], a_factors[2][8], b_factors[2][8];
        // Rows past the edge repeat the last one, and their sums are never stored.
        UNROLL for (u32 i = 0; i < FETCHES; i++) {
            a_at[i] = min(top + row + i * ROWS_A_FETCH, m - 1) * (k / 4) + lane - zero_lanes;
            b_at[i] = min(left + row + i * ROWS_A_FETCH, n - 1) * (k / 4) + lane - zero_lanes;
            a_fetched[i] = b_fetched[i] = zeros;
            if (lane >= zero_lanes) a_fetched[i] = a[a_at[i]], b_fetched[i] = b[b_at[i]];
        }
        UNROLL for (u32 i = 0; i < 64; i++) sums[i / 8][i % 8] = 0;
        STORE_FETCHED(0);
        load(a_factors[0], a_slices, 0, y);
        load(b_factors[0], b_slices, 0, x);

        NO_UNROLL for (u32 slices_left = (k + DEPTH - 1) / DEPTH, side = 0; slices_left; slices_left--) {
            if (slices_left > 1) {
                UNROLL for (u32 i = 0; i < FETCHES; i++) {
                    a_fetched[i] = a[a_at[i] += ITEMS_A_ROW];
                    b_fetched[i] = b[b_at[i] += ITEMS_A_ROW];
                }
            }
            // Each step loads the factors of the next, so the last step's products hide the start of the next slice.
            UNROLL for (u32 step = 0; step < DEPTH; step++) {
                if (step == DEPTH - 1) {
                    side ^= 1;
                    STORE_FETCHED(side);
                }
                load(a_factors[(step + 1) % 2], a_slices + side, (step + 1) % DEPTH, y);
                load(b_factors[(step + 1) % 2], b_slices + side, (step + 1) % DEPTH, x);
                // Going down one column and up the next lets each product reuse a register of the one before.
                UNROLL for (u32 i = 0; i < 64; i++) {
                    u32 across = i / 8, down = across % 2 ? 7 - i % 8 : i % 8;
                    sum so_far = sums[down][across];
                    sums[down][across] = MULTIPLY_ADD(a_factors[step % 2][down], b_factors[step % 2][across], so_far);
                }
            }
        }

        UNROLL for (u32 i = 0; i < 16; i++) {
            u32 down = top + i / 8 * 64 + y * 4 + i / 2 % 4, across = left + i % 2 * 64 + x * 4;
            sum *first = sums[i / 2] + i % 2 * 4;
            sum4 four = {first[0], first[1], first[2], first[3]};
            if (down < m && across < n) c[(down * n + across) / 4] = four;
        }
        BARRIER();
    }
}

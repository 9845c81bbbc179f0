// Moves bytes between registers and global or shared memory, and does as little else as lets the host check it.
// Memory is cut into tiles of 32 KiB. Each item of a group has SLOTS vectors of a tile, beside its neighbours'.
// ITEMS and SLOTS must match powerbench/workloads/costs/tiles.py.
#define ITEMS 256
#define SLOTS 8
#define TILE (ITEMS * SLOTS)

#if CAPABILITY
// `.cg` goes past L1, which would otherwise serve the repeats that are meant for L2.
HELPER uint4 load_global(GLOBAL const uint4 *from) {
    u32 x, y, z, w;
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(from));
    uint4 vector = {x, y, z, w};
    return vector;
}
HELPER void store_global(GLOBAL uint4 *to, uint4 vector) {
    asm volatile("st.global.cg.v4.u32 [%0], {%1, %2, %3, %4};"
                 :: "l"(to), "r"(vector.x), "r"(vector.y), "r"(vector.z), "r"(vector.w) : "memory");
}
#else
HELPER uint4 load_global(GLOBAL const uint4 *from) { return *from; }
HELPER void store_global(GLOBAL uint4 *to, uint4 vector) { *to = vector; }
#endif

// These are volatile, or the compiler would keep the tile in registers.
#ifdef __OPENCL_VERSION__
HELPER uint4 load_shared(IN_SHARED uint4 *from) { return *(volatile IN_SHARED uint4 *)from; }
HELPER void store_shared(IN_SHARED uint4 *to, uint4 vector) { *(volatile IN_SHARED uint4 *)to = vector; }
#else
HELPER uint4 load_shared(uint4 *from) {
    uint4 vector;
    asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(vector.x), "=r"(vector.y), "=r"(vector.z), "=r"(vector.w)
                 : "r"((u32)__cvta_generic_to_shared(from)) : "memory");
    return vector;
}
HELPER void store_shared(uint4 *to, uint4 vector) {
    asm volatile("st.volatile.shared.v4.u32 [%0], {%1, %2, %3, %4};"
                 :: "r"((u32)__cvta_generic_to_shared(to)), "r"(vector.x), "r"(vector.y), "r"(vector.z), "r"(vector.w)
                 : "memory");
}
#endif

HELPER u32 sum_of(uint4 vector) { return vector.x + vector.y + vector.z + vector.w; }

// Fills each group's `span` tiles of `array` with the tiles of `source`, over and over. It is not measured.
KERNEL void GROUPS_OF(ITEMS, 1)
spread(GLOBAL u32 *sums, GLOBAL const uint4 *source, GLOBAL uint4 *array, u32 span, u32 source_tiles) {
    for (u32 tile = GROUP * span; tile < (GROUP + 1) * span; tile++) {
        for (u32 at = ITEM; at < TILE; at += ITEMS) {
            array[(u64)tile * TILE + at] = source[(u64)(tile % source_tiles) * TILE + at];
        }
    }
}

// Each group reads `span` tiles of its own, `passes` times. No two groups share a tile, so no reads are merged.
// An item's sum is that of its words, and 1 for each tile, which shows on zeros too that the tile was visited.
KERNEL void GROUPS_OF(ITEMS, 4)
read_global(GLOBAL u32 *sums, GLOBAL const uint4 *source, GLOBAL const uint4 *array, u32 span, u32 passes) {
    if (!passes) return;
    GLOBAL const uint4 *first = array + (u64)GROUP * span * TILE + ITEM;
    u32 sum = 0;
    NO_UNROLL for (u32 pass = 0; pass < passes; pass++) {
        NO_UNROLL for (u32 tile = 0; tile < span; tile++) {
            uint4 held[SLOTS];
            UNROLL for (u32 slot = 0; slot < SLOTS; slot++) {
                held[slot] = load_global(first + (u64)tile * TILE + slot * ITEMS);
            }
            UNROLL for (u32 slot = 0; slot < SLOTS; slot++) sum += sum_of(held[slot]);
            sum++;
        }
    }
    sums[GROUP * ITEMS + ITEM] = sum;
}

// Each group writes the first tile of `source` to `span` tiles of its own, `passes` times.
// Every other pass turns the slots by one, so that a cache's cells change as they do in real work.
KERNEL void GROUPS_OF(ITEMS, 4) write_global(GLOBAL uint4 *array, GLOBAL const uint4 *source, u32 span, u32 passes) {
    if (!passes) return;
    GLOBAL uint4 *first = array + (u64)GROUP * span * TILE + ITEM;
    uint4 held[SLOTS];
    UNROLL for (u32 slot = 0; slot < SLOTS; slot++) held[slot] = source[slot * ITEMS + ITEM];
    NO_UNROLL for (u32 pass = 0; pass < passes; pass += 2) {
        UNROLL for (u32 turn = 0; turn < 2; turn++) {
            NO_UNROLL for (u32 tile = 0; tile < span && pass + turn < passes; tile++) {
                UNROLL for (u32 slot = 0; slot < SLOTS; slot++) {
                    store_global(first + (u64)tile * TILE + slot * ITEMS, held[(slot + turn) % SLOTS]);
                }
            }
        }
    }
}

// Each group copies the first tile of `source` to shared memory, and reads it `passes` times. Sums are as above.
KERNEL void GROUPS_OF(ITEMS, 2) read_shared(GLOBAL u32 *sums, GLOBAL const uint4 *source, u32 passes) {
    SHARED uint4 tile[TILE];
    if (!passes) return;
    UNROLL for (u32 slot = 0; slot < SLOTS; slot++) store_shared(tile + slot * ITEMS + ITEM, source[slot * ITEMS + ITEM]);
    u32 sum = 0;
    NO_UNROLL for (u32 pass = 0; pass < passes; pass++) {
        uint4 held[SLOTS];
        UNROLL for (u32 slot = 0; slot < SLOTS; slot++) held[slot] = load_shared(tile + slot * ITEMS + ITEM);
        UNROLL for (u32 slot = 0; slot < SLOTS; slot++) sum += sum_of(held[slot]);
        sum++;
    }
    sums[GROUP * ITEMS + ITEM] = sum;
}

// Each group writes the first tile of `source` to shared memory `passes` times, an even number, turning it as above.
// An item's sum is that of the words left in its slots, each times its slot's number from 1, and 1 for each pass.
KERNEL void GROUPS_OF(ITEMS, 2) write_shared(GLOBAL u32 *sums, GLOBAL const uint4 *source, u32 passes) {
    SHARED uint4 tile[TILE];
    if (!passes) return;
    uint4 held[SLOTS];
    UNROLL for (u32 slot = 0; slot < SLOTS; slot++) held[slot] = source[slot * ITEMS + ITEM];
    u32 sum = 0;
    NO_UNROLL for (; sum < passes; sum += 2) {
        UNROLL for (u32 turn = 0; turn < 2; turn++) {
            UNROLL for (u32 slot = 0; slot < SLOTS; slot++) {
                store_shared(tile + slot * ITEMS + ITEM, held[(slot + turn) % SLOTS]);
            }
        }
    }
    UNROLL for (u32 slot = 0; slot < SLOTS; slot++) sum += (slot + 1) * sum_of(load_shared(tile + slot * ITEMS + ITEM));
    sums[GROUP * ITEMS + ITEM] = sum;
}

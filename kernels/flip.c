// XORs every word with `mask`. An item takes four words, which lie a group apart so that neighbours read together.
KERNEL void flip(GLOBAL u32 *words, u64 count, u32 mask) {
    u64 first = (u64)GROUP * GROUP_SIZE * 4 + ITEM;
    u32 read[4];
    UNROLL for (u32 i = 0; i < 4; i++) read[i] = first + i * GROUP_SIZE < count ? words[first + i * GROUP_SIZE] : 0;
    UNROLL for (u32 i = 0; i < 4; i++) {
        if (first + i * GROUP_SIZE < count) words[first + i * GROUP_SIZE] = read[i] ^ mask;
    }
}

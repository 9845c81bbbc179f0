// c[m][n] = sum over k of a[m][k] * b[n][k], in fp32. A group of TILE^2 items makes one tile of c.
#define TILE 16

KERNEL void gemm(GLOBAL float *c, GLOBAL const float *a, GLOBAL const float *b, u32 m, u32 n, u32 k) {
    SHARED float a_tile[TILE][TILE + 1];
    SHARED float b_tile[TILE][TILE + 1];
    u32 tiles_across = (n + TILE - 1) / TILE;
    u32 top = GROUP / tiles_across * TILE, left = GROUP % tiles_across * TILE;
    u32 y = ITEM / TILE, x = ITEM % TILE;
    float sum = 0.0f;
    for (u32 depth = 0; depth < k; depth += TILE) {
        u32 at = depth + x;
        a_tile[y][x] = top + y < m && at < k ? a[(u64)(top + y) * k + at] : 0.0f;
        b_tile[y][x] = left + y < n && at < k ? b[(u64)(left + y) * k + at] : 0.0f;
        BARRIER();
        for (u32 i = 0; i < TILE; i++) sum = FMA(a_tile[y][i], b_tile[x][i], sum);
        BARRIER();
    }
    if (top + y < m && left + x < n) c[(u64)(top + y) * n + left + x] = sum;
}

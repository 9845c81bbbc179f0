// Multiplies and adds in registers, in the type that TYPE_FP64, TYPE_FP32, TYPE_FP16 or TYPE_BF16 names.
//
// A step is x += a·y and then y += b·x, with a·b between -4 and 0. That moves the point (x, y) round an ellipse, as in
// Minsky's circle algorithm. So the operands never settle, vanish or overflow, as those of x = a·x + b would.
// ITEMS, POINTS and UNROLLED must match powerbench/workloads/costs/vector.py.
#define ITEMS 256
#define POINTS 16
#define UNROLLED 8

#if defined(TYPE_FP64)
#ifdef __OPENCL_VERSION__
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef double word;
#define MULTIPLY_ADD fma
#elif defined(TYPE_FP32)
typedef float word;
#define MULTIPLY_ADD FMA
#else
// A word holds two 16-bit numbers, which one instruction works on. Only NVIDIA's compilers take this.
typedef u32 word;
HELPER word MULTIPLY_ADD(word x, word y, word z) {
#ifdef TYPE_FP16
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(z) : "r"(x), "r"(y));
#else
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(z) : "r"(x), "r"(y));
#endif
    return z;
}
#endif

// `start` has rows of ITEMS words: each point's x, each point's y, then a and b. Every group begins from it.
// `end` gets each group's rows of x and y after `steps` steps, a multiple of UNROLLED.
KERNEL void GROUPS_OF(ITEMS, 2) multiply_add(GLOBAL word *end, GLOBAL const word *start, u32 steps) {
    if (!steps) return;
    word x[POINTS], y[POINTS];
    UNROLL for (u32 point = 0; point < POINTS; point++) {
        x[point] = start[point * ITEMS + ITEM];
        y[point] = start[(POINTS + point) * ITEMS + ITEM];
    }
    word a = start[2 * POINTS * ITEMS + ITEM], b = start[(2 * POINTS + 1) * ITEMS + ITEM];
    NO_UNROLL for (u32 step = 0; step < steps; step += UNROLLED) {
        UNROLL for (u32 repeat = 0; repeat < UNROLLED; repeat++) {
            // Instructions in a row share a factor, as in a GEMM. Three new registers each would starve the unit.
            UNROLL for (u32 point = 0; point < POINTS; point++) x[point] = MULTIPLY_ADD(a, y[point], x[point]);
            UNROLL for (u32 point = 0; point < POINTS; point++) y[point] = MULTIPLY_ADD(b, x[point], y[point]);
        }
    }
    end += (u64)GROUP * 2 * POINTS * ITEMS + ITEM;
    UNROLL for (u32 point = 0; point < POINTS; point++) {
        end[point * ITEMS] = x[point];
        end[(POINTS + point) * ITEMS] = y[point];
    }
}

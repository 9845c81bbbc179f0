// Lets one kernel source compile as CUDA C++ and as OpenCL C. It is put before every kernel.
// On an NVIDIA card, the host defines CAPABILITY, such as 90. Both compilers then take PTX.
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#ifdef __OPENCL_VERSION__
typedef uint u32;
typedef ulong u64;
typedef long i64;
#define KERNEL __kernel
#define GLOBAL __global
#define SHARED __local
#define IN_SHARED __local
#define GROUPS_OF(items, resident) __attribute__((reqd_work_group_size(items, 1, 1)))
#define GROUPS_UP_TO(items)
#define HELPER static inline
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define ITEM ((u32)get_local_id(0))
#define GROUP ((u32)get_group_id(0))
#define GROUP_SIZE ((u32)get_local_size(0))
#define GROUPS ((u32)get_num_groups(0))
#define BITS_OF_FLOAT as_uint
#define FMA fma
HELPER float FLOAT_OF_HALF(ushort bits) { return vload_half(0, (const half *)&bits); }
#else
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;
#define KERNEL extern "C" __global__
#define GLOBAL
#define SHARED __shared__
#define IN_SHARED
#define GROUPS_OF(items, resident) __launch_bounds__(items, resident)
#define GROUPS_UP_TO(items) __launch_bounds__(items)
#define HELPER static __device__ inline
#define BARRIER() __syncthreads()
#define ITEM threadIdx.x
#define GROUP blockIdx.x
#define GROUP_SIZE blockDim.x
#define GROUPS gridDim.x
#define BITS_OF_FLOAT __float_as_uint
#define FMA fmaf
// fp16 is held as its bits, which needs none of CUDA's headers.
HELPER float FLOAT_OF_HALF(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
HELPER unsigned short HALF_FMA(unsigned short x, unsigned short y, unsigned short z) {
    asm("fma.rn.f16 %0, %1, %2, %0;" : "+h"(z) : "h"(x), "h"(y));
    return z;
}
#endif

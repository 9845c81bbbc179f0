"""The calls of cuda.bindings that split a device's multiprocessors, with the rules that cuda.h 12.6 gives for them."""

from cuda.bindings import driver

_SUCCESS, _INVALID_VALUE = driver.CUresult.CUDA_SUCCESS, driver.CUresult.CUDA_ERROR_INVALID_VALUE
_LEAST_AND_MULTIPLE = {6: (1, 1), 7: (2, 2), 8: (4, 2)}
"""The rules by a compute capability's major number. From 9 on, both numbers are 8."""


def _resource(sms):
    resource = driver.CUdevResource()
    resource.type = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    resource.sm.smCount = sms
    return resource


def install(monkeypatch, capability, multiprocessors, version=12060):
    """Put these calls in the place of the real ones. A context and its stream are their number of multiprocessors."""
    least, multiple = _LEAST_AND_MULTIPLE.get(capability // 10, (8, 8))

    def split(_groups, whole, _flags, min_count):
        if min_count > whole.sm.smCount:
            return _INVALID_VALUE, None, None, None
        sms = max(least, min_count + -min_count % multiple)
        if sms > whole.sm.smCount:
            return _SUCCESS, [driver.CUdevResource()], 0, whole
        return _SUCCESS, [_resource(sms)], 1, _resource(whole.sm.smCount - sms)

    calls = {
        "cuDriverGetVersion": lambda: (_SUCCESS, version),
        "cuDeviceGetDevResource": lambda _device, _kind: (_SUCCESS, _resource(multiprocessors)),
        "cuDevSmResourceSplitByCount": split,
        "cuDevResourceGenerateDesc": lambda resources, _count: (_SUCCESS, resources[0].sm.smCount),
        "cuGreenCtxCreate": lambda description, _device, _flags: (_SUCCESS, description),
        "cuGreenCtxStreamCreate": lambda context, _flags, _priority: (_SUCCESS, context),
    }
    for name, call in calls.items():
        monkeypatch.setattr(driver, name, call)

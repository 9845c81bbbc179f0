"""Reads the history of dcgm-exporter's metrics, from a Prometheus server or from files.

Every source gives labelled series, as `series.py` describes them. One GPU usually has many series, so `gpus.py` finds
whose each is, `merging.py` makes one set of readings of them, and `labels.py` finds when each pod or job held the GPU.
"""

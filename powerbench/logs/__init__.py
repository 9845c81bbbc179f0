"""Parsers of the text logs of `dcgmi dmon`, `nvidia-smi dmon` and `nvidia-smi --query-gpu`."""

"""Devices, precision, the cluster and named failures."""

"""Fingerprints of Python code and values, under rules that a host gives."""

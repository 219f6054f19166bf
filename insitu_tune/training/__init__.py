"""Offline work: time workloads, and turn the timings into models."""

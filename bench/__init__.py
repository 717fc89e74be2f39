"""Measures sandboxed over HTTP beside a baseline for the same work. See docs/performance.md."""

"""Keys, the store, and the proofs that a stored result still holds. See docs/cache.md."""

"""Building programs: one through the cache, many in threads, or one in another process."""

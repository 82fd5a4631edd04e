"""Pictures of what an agent learned: curves, videos and the memory report."""

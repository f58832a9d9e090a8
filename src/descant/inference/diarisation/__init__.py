"""Who spoke when: speech detection, embeddings of windows, and their clustering."""

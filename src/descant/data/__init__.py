"""From a manifest to batches: readers, the index, audio, the plan and the loader."""

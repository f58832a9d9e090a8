"""Transcripts and their tokens."""

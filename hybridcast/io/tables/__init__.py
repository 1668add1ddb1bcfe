"""Readers of text and Parquet tables, which find their layout and parse their numbers and dates."""

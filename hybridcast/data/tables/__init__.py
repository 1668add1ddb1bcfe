"""Text and Parquet tables as people have them: layout, numbers, dates and names."""

"""The Parquet schema and store."""

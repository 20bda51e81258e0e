"""The books as tables for DuckDB: the pages' own queries, users' SQL, and the export."""

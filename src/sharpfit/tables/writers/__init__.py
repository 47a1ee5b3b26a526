"""Writers for CSV, TSV, Parquet and workbooks."""

"""Find the headers of tables, and parse the formats that consist of tables."""
